// One filter for each channel, with the channels across the vector lanes.
#pragma once

#include "plugins/cpu/common/packed_kernel.h"
#include "plugins/cpu/common/window_sweep.h"
#include "plugins/cpu/convolution/layer.h"

namespace quern::cpu {

class Depthwise : public PackedKernel {
 public:
  explicit Depthwise(Layer layer) : layer_(std::move(layer)) {}

  static bool Takes(const Layer& layer) {
    return layer.group_inputs() == 1 && layer.group_outputs() == 1 && !layer.per_sample;
  }
  static int64_t PackedBytes(const Layer& layer);
  static double Cycles(const Layer& layer);

  void PackInto(const Call& call, std::byte* packed) const override;
  // Some columns of row y of sample n, which starts at `output`, on the calling thread.
  void RunRow(const Call& call, const std::byte* packed, WindowInput input, float* output,
              int64_t n, int64_t y, sdk::Range columns) const;

 private:
  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override;

  const Layer layer_;
};

}  // namespace quern::cpu
