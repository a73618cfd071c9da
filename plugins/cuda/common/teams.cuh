#pragma once

#include <bit>

#include "plugins/cuda/common/launch.cuh"

namespace quern::cuda {

// Splits a block's threads into teams that each work through one line of elements. A team's size
// depends on the line alone, so a sample gets the same bits in any batch.
class Teams {
 public:
  static constexpr int kThreads = 256;

  // Neighbouring threads should read neighbouring elements: of one line if that is contiguous, and
  // otherwise of 32 lines.
  Teams(int64_t lines, int64_t line_length, bool contiguous)
      : lines_(static_cast<int>(lines)),
        size_(static_cast<int>(std::bit_ceil(static_cast<uint64_t>(
            std::clamp<int64_t>(line_length / 4, 1, contiguous ? kThreads : kThreads / 32))))),
        member_step_(contiguous ? 1 : kThreads / size_),
        team_step_(contiguous ? size_ : 1) {}

  int64_t blocks() const { return CeilDiv(lines_, kThreads / size_); }

  constexpr int size() const { return size_; }
  __device__ int member() const { return static_cast<int>(threadIdx.x) / member_step_ % size_; }
  // Negative for a team that has none. It must still call Combine.
  __device__ int line() const {
    const int teams = kThreads / size_;
    const int line =
        static_cast<int>(blockIdx.x) * teams + static_cast<int>(threadIdx.x) / team_step_ % teams;
    return line < lines_ ? line : -1;
  }

  // Gives each member the whole team's total.
  template <typename Total, typename Join>
  __device__ Total Combine(Total own, Join join) const {
    __shared__ Total parts[kThreads];
    if (size_ == 1) return own;
    Total* const mine = &parts[threadIdx.x];
    *mine = own;
    __syncthreads();
    for (int half = size_ / 2; half > 0; half /= 2) {
      if (member() < half) *mine = join(*mine, mine[half * member_step_]);
      __syncthreads();
    }
    const Total total = mine[-member() * member_step_];
    __syncthreads();
    return total;
  }
  template <typename Total>
  __device__ Total Sum(Total own) const {
    return Combine(own, [](Total a, Total b) { return a + b; });
  }
  // It passes over NaN.
  __device__ float Greatest(float own) const {
    return Combine(own, [](float a, float b) { return fmaxf(a, b); });
  }

 private:
  int lines_, size_, member_step_, team_step_;
};

}  // namespace quern::cuda
