#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/window_sweep.h"

namespace quern::cpu {
namespace {

class VectorPoolingKernel : public sdk::Kernel {
 public:
  explicit VectorPoolingKernel(const sdk::Pooling& pooling) : pooling_(pooling) {}

  void Run(const Call& call) const override {
    ForEachOutputRow(call, pooling_.output, [&](int64_t n, int64_t y, sdk::Range columns) {
      SweepPooling(pooling_, {call.tensor(0) + n * pooling_.input.batch_stride},
                   call.tensor(1) + pooling_.output.Offset(n, y, 0), y, columns);
    });
  }

 private:
  const sdk::Pooling pooling_;
};

}  // namespace

void VectorPooling(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Pooling> pooling = sdk::Pooling::Parse(problem);
  if (!pooling || !problem.IsAll(QUERN_FLOAT32)) return;
  const bool channels_last = pooling->input.IsChannelsLast() && pooling->output.IsChannelsLast();
  candidates.push_back({.name = "vector",
                        .unusable_reason = channels_last ? "" : "needs channels-last images",
                        .create = sdk::Factory<VectorPoolingKernel>(*pooling)});
}

}  // namespace quern::cpu
