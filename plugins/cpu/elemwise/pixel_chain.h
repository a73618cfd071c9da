#pragma once

#include <memory>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/elemwise/chain_program.h"
#include "plugins/sdk/convolution.h"

namespace quern::cpu {

// Element-wise operations that a product's kernel runs on a few pixels at a time, while those are
// in the cache. A pixel is a position on all axes but the channels', numbered in row-major order,
// so for a MatMul it is a row. Copies are cheap.
class PixelChain {
 public:
  // It does nothing.
  PixelChain() = default;

  // These two take the operations [begin, end), and are empty unless each has a vector form.
  // A tail follows a product, whose sums the kernel hands to it.
  static std::optional<PixelChain> ParseTail(const Problem& problem, size_t begin, size_t end,
                                             int64_t channel_axis);
  // A prologue reads only the problem's inputs.
  static std::optional<PixelChain> ParsePrologue(const Problem& problem, size_t end,
                                                 int64_t channel_axis);

  bool empty() const { return state_ == nullptr; }
  // Without this, it can be applied only to one channel at a time.
  bool HasContiguousChannels() const;

  // The rows start at the first of these pixels and channels, and may be the same.
  void Apply(const Call& call, sdk::Range pixels, sdk::Range channels, Rows sums,
             Rows results) const;
  // In place, for pixels from `first` on that lie anywhere. Each pointer plus `column` is the first
  // of the channels.
  void Apply(const Call& call, int64_t first, std::span<float* const> pixels, int64_t column,
             sdk::Range channels) const;

 private:
  struct State;

  static std::optional<PixelChain> Parse(const Problem& problem, size_t begin, size_t end,
                                         int64_t channel_axis);

  std::shared_ptr<const State> state_;
};

}  // namespace quern::cpu
