#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/tracing/trace.h"
#include "server/tracing/trace_settings.h"

namespace quern {

// Chooses which requests are traced. Thread-safe. It must outlive its traces.
class Tracer {
 public:
  // Before any request. With no sink, tracing cannot be turned on.
  absl::Status Start(const TraceConfig& config, std::unique_ptr<TraceSink> sink);
  const TraceConfig& config() const { return config_; }

  // Null while no model is traced, which then costs a request nothing more. `header` gives the
  // value of one of the request's headers.
  std::shared_ptr<Trace> Open(Trace::Transport transport,
                              absl::FunctionRef<std::string(const char* name)> header) const {
    if (!is_any_on_.load(std::memory_order_relaxed)) return nullptr;
    return std::make_shared<Trace>(transport,
                                   CallerContext{header("traceparent"), header("tracestate")});
  }
  // Counts a request to this model, and returns whether its trace will be kept.
  bool Choose(Trace& trace, std::string_view model, std::string_view request_id);

  // Lets `change` edit a model's own settings, or with an empty name those of all. Nothing changes
  // if it fails. Returns the settings that then apply.
  absl::StatusOr<TraceSettings> Update(const std::string& model,
                                       absl::FunctionRef<absl::Status(TraceSettings&)> change);

 private:
  struct Scope {
    TraceSettings settings;
    // Since the last that the rate chose.
    int64_t requests = 0;
  };

  TraceConfig config_;
  std::unique_ptr<TraceSink> sink_;
  std::atomic<bool> is_any_on_ = false;
  absl::Mutex mutex_;
  // The counted traces share this, so that whichever of them ends last tells the sink.
  std::shared_ptr<void> count_under_way_ ABSL_GUARDED_BY(mutex_);
  // Every one of its settings is set.
  Scope all_ ABSL_GUARDED_BY(mutex_) = {TraceSettings::Defaults()};
  std::map<std::string, Scope, std::less<>> models_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern
