// For the operators that have only a plain algorithm, which is simpler on dense tensors.
#pragma once

#include <algorithm>
#include <format>

#include "plugins/cpu/algorithms.h"

namespace quern::cpu {

inline bool IsDense(const sdk::Tensor& tensor) {
  // One that the kernel allocates is dense.
  return std::ranges::any_of(tensor.shape, [](int64_t extent) { return extent <= 0; }) ||
         tensor.IsRowMajor();
}

// Its kernel is constructed from the problem.
template <typename K>
Candidate& AddDenseNaive(const Problem& problem, Candidates& candidates) {
  Candidate& candidate = candidates.emplace_back(Naive<K>(problem));
  if (!std::ranges::all_of(problem.tensors, IsDense))
    candidate.unusable_reason = "needs dense tensors";
  return candidate;
}

// A dense tensor as lines along one axis.
struct Lines {
  Lines(const Dims& shape, int64_t axis) : length(shape[axis]) {
    for (int64_t other = 0; other < std::ssize(shape); ++other) {
      if (other != axis) count *= shape[other];
      if (other > axis) stride *= shape[other];
    }
  }

  int64_t Offset(int64_t line, int64_t i) const {
    return (line / stride * length + i) * stride + line % stride;
  }

  int64_t length, count = 1, stride = 1;
};

// It may count from the end.
inline int64_t CheckedIndex(int64_t index, int64_t extent) {
  if (index >= -extent && index < extent) return index < 0 ? index + extent : index;
  throw sdk::Error(QUERN_INVALID_ARGUMENT,
                   std::format("index {} is out of range for an axis of {}", index, extent));
}

}  // namespace quern::cpu
