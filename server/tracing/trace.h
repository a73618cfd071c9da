#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace quern {

// A moment in a request's life, by Triton's name for it.
struct Timestamp {
  std::string_view name;
  absl::Time time;
};

// A request's time in one model: the one that the client named, or a step of an ensemble.
struct ModelVisit {
  // In order of time.
  std::vector<Timestamp> Timestamps() const;

  // An id is greater than its parent's. The client's own request has the parent 0.
  uint64_t id = 0, parent_id = 0;
  std::string model;
  int64_t version = 0;
  absl::Time arrival, end;
  struct Run {
    absl::Time start, inputs_ready, outputs_ready, end;
  };
  // Present if it succeeded in a model that computes, which an ensemble does not.
  std::optional<Run> run;
  absl::Status status;
};

// The W3C Trace Context headers that came with a request. They may be empty or malformed.
struct CallerContext {
  std::string traceparent, tracestate;
};

// All that is known of one finished request.
struct TraceRecord {
  CallerContext caller;
  std::string request_id;
  // Those of the transport. There is at least one.
  std::vector<Timestamp> timestamps;
  // In order of id, so the first is the client's own request. There is at least one.
  std::vector<ModelVisit> visits;
  absl::Time end;
  // For trace files: how many traces make one, or 0 for all.
  int64_t traces_per_file = 0;
};

// Where traces go. Thread-safe. Destroying it writes what it still holds.
class TraceSink {
 public:
  virtual ~TraceSink() = default;
  // Whether the request is part of a caller's trace, and so is traced whatever the rate.
  virtual bool Continues(const CallerContext& caller) const = 0;
  // It never waits for a disk or a network, and drops the record if it is too far behind.
  virtual void Write(TraceRecord record) = 0;
  // All the traces that trace_count allowed have now been given to Write.
  virtual void EndCount() {}
};

// One request while tracing is on, from its first byte to its last. It goes to a sink when it is
// destroyed, if the Tracer has chosen it. Thread-safe.
class Trace {
 public:
  enum class Transport { kHttp, kGrpc };
  enum class Moment { kReceiveStart, kReceiveEnd, kSendStart, kSendEnd };

  // It marks kReceiveStart.
  Trace(Transport transport, CallerContext caller);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  // Does nothing to a null trace, which is what transports have while tracing is off.
  static void Mark(Trace* trace, Moment moment);

  // Unique within the process.
  static uint64_t NewVisitId();
  void Add(ModelVisit visit);

 private:
  friend class Tracer;

  const Transport transport_;
  absl::Mutex mutex_;
  TraceRecord record_ ABSL_GUARDED_BY(mutex_);
  TraceSink* sink_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::shared_ptr<void> count_under_way_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern
