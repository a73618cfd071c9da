#include "server/tracing/trace.h"

#include <algorithm>

#include "absl/time/clock.h"

namespace quern {

std::vector<Timestamp> ModelVisit::Timestamps() const {
  std::vector<Timestamp> timestamps = {{"REQUEST_START", arrival}, {"QUEUE_START", arrival}};
  if (run) {
    timestamps.insert(timestamps.end(), {{"COMPUTE_START", run->start},
                                         {"COMPUTE_INPUT_END", run->inputs_ready},
                                         {"COMPUTE_OUTPUT_START", run->outputs_ready},
                                         {"COMPUTE_END", run->end}});
  }
  timestamps.push_back({"REQUEST_END", end});
  return timestamps;
}

Trace::Trace(Transport transport, CallerContext caller)
    : transport_(transport), record_{.caller = std::move(caller)} {
  Mark(this, Moment::kReceiveStart);
}

Trace::~Trace() {
  if (sink_ == nullptr || record_.visits.empty()) return;
  record_.end = absl::Now();
  std::ranges::sort(record_.visits, {}, &ModelVisit::id);
  sink_->Write(std::move(record_));
}

void Trace::Mark(Trace* trace, Moment moment) {
  static constexpr std::string_view kNames[][4] = {
      {"HTTP_RECV_START", "HTTP_RECV_END", "HTTP_SEND_START", "HTTP_SEND_END"},
      {"GRPC_WAITREAD_START", "GRPC_WAITREAD_END", "GRPC_SEND_START", "GRPC_SEND_END"}};
  if (trace == nullptr) return;
  const absl::MutexLock lock(trace->mutex_);
  trace->record_.timestamps.push_back(
      {kNames[static_cast<int>(trace->transport_)][static_cast<int>(moment)], absl::Now()});
}

uint64_t Trace::NewVisitId() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

void Trace::Add(ModelVisit visit) {
  // An ensemble runs a step for each response of a decoupled one, which may never stop.
  constexpr size_t kMaxSteps = 1000;
  const absl::MutexLock lock(mutex_);
  // An ensemble ends after its steps, and those that were kept refer to it.
  if (visit.parent_id == 0 || record_.visits.size() < kMaxSteps ||
      std::ranges::count(record_.visits, visit.id, &ModelVisit::parent_id) > 0) {
    record_.visits.push_back(std::move(visit));
  }
}

}  // namespace quern
