// For algorithms that are simpler on dense tensors.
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

// Its kernel is constructed from the problem. The tensors before `first_dense` may have any
// strides. Layouts are chosen for the tuned algorithm, so this one must take all that that one
// takes.
template <typename K>
Candidate& AddDenseNaive(const Problem& problem, Candidates& candidates, size_t first_dense = 0) {
  Candidate& candidate = candidates.emplace_back(Naive<K>(problem));
  if (!std::ranges::all_of(std::span(problem.tensors).subspan(first_dense), IsDense))
    candidate.unusable_reason = "needs dense tensors";
  return candidate;
}

// It may count from the end.
inline int64_t CheckedIndex(int64_t index, int64_t extent) {
  if (index >= -extent && index < extent) return index < 0 ? index + extent : index;
  throw sdk::Error(QUERN_INVALID_ARGUMENT,
                   std::format("index {} is out of range for an axis of {}", index, extent));
}

}  // namespace quern::cpu
