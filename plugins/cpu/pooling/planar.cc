// Pools an image whose channels lie in planes, as a request gives it. Its rows are turned
// channels-last a few at a time, in the cache, where a copy of the whole would go through memory.
#include <bit>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/common/window_sweep.h"
#include "plugins/cpu/copy/transpose.h"

namespace quern::cpu {
namespace {

class PlanarPoolingKernel : public sdk::Kernel {
 public:
  explicit PlanarPoolingKernel(const sdk::Pooling& pooling)
      : pooling_(pooling), group_(std::min<int64_t>(pooling.input.channels, 32)) {
    const sdk::WindowAxis& y = pooling.window.y;
    ring_rows_ = static_cast<int64_t>(
        std::bit_ceil<uint64_t>(std::min((y.taps - 1) * y.dilation + 1, pooling.input.height)));
    ring_ = scratch_.Add<float>(ring_rows_ * pooling.input.width * group_);
    row_ = scratch_.Add<float>(pooling.output.width * group_);
  }

  int64_t bytes_per_worker() const { return scratch_.bytes(); }

  void Run(const Call& call) const override {
    constexpr int64_t kBandRows = 32;
    const sdk::Image& output = pooling_.output;
    const int64_t groups = CeilDiv(output.channels, group_),
                  bands = CeilDiv(output.height, kBandRows);
    call.ParallelFor(output.batch * groups * bands, [&](int64_t task, int64_t worker) {
      const Share band(output.height, bands, task % bands);
      PoolBand(call, task / bands / groups, task / bands % groups * group_, band,
               call.workspace() + worker * scratch_.bytes());
    });
  }

 private:
  void PoolBand(const Call& call, int64_t n, int64_t channel, Share band,
                std::byte* scratch) const {
    const sdk::Image &input = pooling_.input, &output = pooling_.output;
    const sdk::WindowAxis& window = pooling_.window.y;
    const int64_t channels = std::min(group_, input.channels - channel);
    sdk::Pooling staged = pooling_;
    for (sdk::Image* image : {&staged.input, &staged.output}) {
      image->channels = channels;
      image->channel_stride = 1;
    }
    staged.input.pixel_stride = group_;
    staged.input.row_stride = input.width * group_;
    if (!output.IsChannelsLast()) staged.output.pixel_stride = group_;
    float* ring = ring_.In(scratch);
    for (int64_t y = band.begin, next = 0; y < band.end(); ++y) {
      const int64_t end = std::min(window.Position(y, window.taps - 1) + 1, input.height);
      for (next = std::max(next, window.Position(y, 0)); next < end; ++next) {
        Transpose(call.tensor(0) + input.Offset(n, next, 0, channel), input.channel_stride,
                  channels, input.width, ring + (next & (ring_rows_ - 1)) * staged.input.row_stride,
                  group_);
      }
      float* target = call.tensor(1) + output.Offset(n, y, 0, channel);
      float* row = output.IsChannelsLast() ? target : row_.In(scratch);
      SweepPooling(staged, {ring, ring_rows_ - 1}, row, y, {0, output.width});
      if (row != target)
        Transpose(row, group_, output.width, channels, target, output.channel_stride);
    }
  }

  const sdk::Pooling pooling_;
  // The channels of one task.
  const int64_t group_;
  int64_t ring_rows_;
  // For one worker.
  ScratchLayout scratch_;
  Region<float> ring_, row_;
};

}  // namespace

void PlanarPooling(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Pooling> pooling = sdk::Pooling::Parse(problem);
  if (!pooling || !problem.IsAll(QUERN_FLOAT32)) return;
  const sdk::Image &input = pooling->input, &output = pooling->output;
  const bool suits = !input.IsChannelsLast() && input.pixel_stride == 1 && input.height > 1 &&
                     (output.IsChannelsLast() || output.pixel_stride == 1 || output.width == 1);
  const PlanarPoolingKernel kernel(*pooling);
  candidates.push_back({.name = "planar",
                        .unusable_reason = suits ? "" : "needs an input that lies in planes",
                        .workspace_bytes = problem.workers * kernel.bytes_per_worker(),
                        .create = sdk::Factory<PlanarPoolingKernel>(kernel)});
}

}  // namespace quern::cpu
