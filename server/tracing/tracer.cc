#include "server/tracing/tracer.h"

#include <algorithm>

#include "graph/ir/errors.h"
#include "server/engine/system/text.h"

namespace quern {

absl::Status Tracer::Start(const TraceConfig& config, std::unique_ptr<TraceSink> sink) {
  config_ = config;
  sink_ = std::move(sink);
  const auto from_flags = [&](TraceSettings& settings) {
    settings = config.settings;
    return absl::OkStatus();
  };
  return Update("", from_flags).status();
}

bool Tracer::Choose(Trace& trace, std::string_view model, std::string_view request_id) {
  constexpr size_t kMaxIdBytes = 256;
  const absl::MutexLock trace_lock(trace.mutex_);
  const bool continues = sink_->Continues(trace.record_.caller);
  {
    const absl::MutexLock lock(mutex_);
    const auto found = models_.find(model);
    Scope& own = found != models_.end() ? found->second : all_;
    const TraceSettings settings = own.settings.Or(all_.settings);
    if (!*settings.is_on) return false;
    trace.record_.traces_per_file = *settings.traces_per_file;
    if (!continues) {
      int64_t& count = *(own.settings.count ? own : all_).settings.count;
      if (settings.rate == 0 || count == 0 || ++own.requests < *settings.rate) return false;
      own.requests = 0;
      if (count > 0) {
        if (!count_under_way_)
          count_under_way_.reset(sink_.get(), [](TraceSink* sink) { sink->EndCount(); });
        trace.count_under_way_ = count_under_way_;
        if (--count == 0) count_under_way_.reset();
      }
    }
  }
  trace.record_.request_id = AsUtf8(request_id.substr(0, kMaxIdBytes));
  trace.sink_ = sink_.get();
  return true;
}

absl::StatusOr<TraceSettings> Tracer::Update(
    const std::string& model, absl::FunctionRef<absl::Status(TraceSettings&)> change) {
  const absl::MutexLock lock(mutex_);
  const auto found = models_.find(model);
  TraceSettings settings = model.empty()            ? all_.settings
                           : found != models_.end() ? found->second.settings
                                                    : TraceSettings();
  ABSL_RETURN_IF_ERROR(change(settings));
  if (settings.is_on.value_or(false) && sink_ == nullptr) {
    return InvalidArgument(
        "trace_level is TIMESTAMPS, but traces have nowhere to go; start quernd with "
        "--trace-config triton,file=PATH or --trace-config mode=opentelemetry");
  }
  if (model.empty()) {
    all_.settings = settings.Or(TraceSettings::Defaults());
  } else if (settings == TraceSettings()) {
    models_.erase(model);
  } else {
    models_[model].settings = settings;
  }
  const auto is_on = [](const auto& entry) { return entry.second.settings.is_on.value_or(false); };
  is_any_on_ = *all_.settings.is_on || std::ranges::any_of(models_, is_on);
  return settings.Or(all_.settings);
}

}  // namespace quern
