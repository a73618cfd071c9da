// The ways in which Scatter and Accumulate join two numbers, for the types that models count in.
#pragma once

#include <algorithm>
#include <memory>
#include <type_traits>

#include "plugins/sdk/algorithm.h"
#include "plugins/sdk/extremes.h"

namespace quern::cpu {

// Integers wrap on overflow.
template <typename T>
using Wrapping =
    std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

struct AddCombiner {
  static constexpr int kIdentity = 0;
  template <typename T>
  static T Combine(T x, T y) {
    return static_cast<T>(static_cast<Wrapping<T>>(x) + static_cast<Wrapping<T>>(y));
  }
};
struct MulCombiner {
  static constexpr int kIdentity = 1;
  template <typename T>
  static T Combine(T x, T y) {
    return static_cast<T>(static_cast<Wrapping<T>>(x) * static_cast<Wrapping<T>>(y));
  }
};
struct MaxCombiner {
  template <typename T>
  static T Combine(T x, T y) {
    return sdk::Greater(x, y);
  }
};
struct MinCombiner {
  template <typename T>
  static T Combine(T x, T y) {
    return sdk::Lesser(x, y);
  }
};

// Joins each term to its total. Compilers turn groups of a fixed size into vector instructions.
template <typename Combiner, typename T>
void CombineRow(T* totals, const T* terms, int64_t count) {
  constexpr int64_t kGroup = 16 / sizeof(T);
  int64_t i = 0;
  for (; i + kGroup <= count; i += kGroup) {
    T group[kGroup];
    for (int64_t j = 0; j < kGroup; ++j) group[j] = Combiner::Combine(totals[i + j], terms[i + j]);
    for (int64_t j = 0; j < kGroup; ++j) totals[i + j] = group[j];
  }
  for (; i < count; ++i) totals[i] = Combiner::Combine(totals[i], terms[i]);
}

inline bool HasCombiners(const sdk::Tensor& tensor) {
  const QuernDataType type = tensor.data_type;
  return !tensor.quantized() && (type == QUERN_FLOAT32 || type == QUERN_FLOAT64 ||
                                 type == QUERN_INT32 || type == QUERN_INT64);
}

// Makes a K<T, Combiner> for the type of the problem's output, for which HasCombiners must hold.
template <template <typename, typename> typename K, typename Combiner>
std::unique_ptr<sdk::Kernel> MakeCombiningKernel(const sdk::Problem& problem) {
  const QuernDataType type = problem.output().data_type;
  if (type == QUERN_FLOAT32) return std::make_unique<K<float, Combiner>>(problem);
  if (type == QUERN_FLOAT64) return std::make_unique<K<double, Combiner>>(problem);
  if (type == QUERN_INT32) return std::make_unique<K<int32_t, Combiner>>(problem);
  return std::make_unique<K<int64_t, Combiner>>(problem);
}

}  // namespace quern::cpu
