#include "graph/scheduling/placement.h"

#include <map>
#include <numeric>
#include <set>

namespace quern {
namespace {

using BufferKind = Schedule::Buffer::Kind;

// What each side would take for some of the accelerator's steps. The rates are round figures for a
// few cores and PCIe. They only have to tell microseconds of work from milliseconds.
class Balance {
 public:
  Balance(const Schedule& schedule, const Shapes& sample, std::span<const size_t> steps,
          const std::set<size_t>& used_by_host) {
    constexpr double kHostFlopsPerSecond = 5e10, kHostBytesPerSecond = 2e10, kLaunchSeconds = 2e-6,
                     kCrossingSeconds = 1e-5, kCrossingBytesPerSecond = 1e10;
    std::set<size_t> crossing;
    for (size_t index : steps) {
      const Schedule::Step& step = schedule.steps[index];
      const Problem problem = schedule.FormOf(step).ToProblem(sample);
      double bytes = 0;
      for (size_t i = 0; i < step.buffers.size(); ++i) {
        const Schedule::Buffer& buffer = schedule.buffers[step.buffers[i]];
        bytes += static_cast<double>(ElementCount(problem.tensors[i].layout.shape()) *
                                     buffer.element_bytes);
        has_resident_ |= buffer.is_resident();
        const bool is_shared =
            buffer.kind != BufferKind::kConstant && used_by_host.contains(step.buffers[i]);
        borders_on_host_ |= is_shared && buffer.kind != BufferKind::kInput;
        if (is_shared ||
            (buffer.kind != BufferKind::kArena && buffer.kind != BufferKind::kConstant))
          crossing.insert(step.buffers[i]);
      }
      host_seconds_ += std::max(problem.Flops() / kHostFlopsPerSecond, bytes / kHostBytesPerSecond);
      accelerator_seconds_ += kLaunchSeconds;
    }
    for (size_t buffer : crossing) {
      accelerator_seconds_ +=
          kCrossingSeconds +
          static_cast<double>(schedule.buffers[buffer].Bytes(sample)) / kCrossingBytesPerSecond;
    }
  }

  bool favours_host() const { return !has_resident_ && host_seconds_ <= accelerator_seconds_; }
  bool borders_on_host() const { return borders_on_host_; }

 private:
  double host_seconds_ = 0, accelerator_seconds_ = 0;
  bool has_resident_ = false, borders_on_host_ = false;
};

std::vector<size_t> StepsOn(Side side, const Schedule& schedule) {
  std::vector<size_t> steps;
  for (size_t i = 0; i < schedule.steps.size(); ++i) {
    if (schedule.FormOf(schedule.steps[i]).side == side) steps.push_back(i);
  }
  return steps;
}

std::set<size_t> BuffersOfHost(const Schedule& schedule) {
  std::set<size_t> buffers;
  for (size_t step : StepsOn(Side::kHost, schedule))
    buffers.insert(schedule.steps[step].buffers.begin(), schedule.steps[step].buffers.end());
  return buffers;
}

// Steps are connected if one uses a buffer that the other has written.
std::map<size_t, std::vector<size_t>> ConnectedGroups(const Schedule& schedule,
                                                      std::span<const size_t> steps) {
  std::vector<size_t> leaders(schedule.steps.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  const auto leader_of = [&](size_t step) {
    while (leaders[step] != step) step = leaders[step] = leaders[leaders[step]];
    return step;
  };
  std::map<size_t, size_t> writers;
  for (size_t step : steps) {
    for (size_t buffer : schedule.steps[step].buffers) {
      if (const auto writer = writers.find(buffer); writer != writers.end())
        leaders[leader_of(step)] = leader_of(writer->second);
    }
    for (size_t buffer : schedule.OutputsOf(schedule.steps[step])) writers[buffer] = step;
  }
  std::map<size_t, std::vector<size_t>> groups;
  for (size_t step : steps) groups[leader_of(step)].push_back(step);
  return groups;
}

}  // namespace

void KeepCheapStepsOnHost(Schedule& schedule, const Shapes& sample,
                          absl::FunctionRef<bool(const Schedule::Step&)> may_move) {
  const std::set<size_t> used_by_host = BuffersOfHost(schedule);
  if (used_by_host.empty()) return;
  for (const auto& [leader, steps] :
       ConnectedGroups(schedule, StepsOn(Side::kAccelerator, schedule))) {
    const Balance balance(schedule, sample, steps, used_by_host);
    if (!balance.borders_on_host() || !balance.favours_host() ||
        !std::ranges::all_of(steps, [&](size_t step) { return may_move(schedule.steps[step]); })) {
      continue;
    }
    for (size_t step : steps) {
      // Other steps may share its form.
      Schedule::Form own = schedule.FormOf(schedule.steps[step]);
      own.side = Side::kHost;
      own.is_cheaper_on_host = true;
      schedule.steps[step].form = schedule.forms.size();
      schedule.forms.push_back(std::move(own));
    }
  }
}

bool IsCheaperOnHost(const Schedule& schedule, const Shapes& sample) {
  return Balance(schedule, sample, StepsOn(Side::kAccelerator, schedule), BuffersOfHost(schedule))
      .favours_host();
}

}  // namespace quern
