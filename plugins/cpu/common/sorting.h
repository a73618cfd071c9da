#pragma once

#include <algorithm>

#include "plugins/cpu/algorithms.h"

namespace quern::cpu {

// As std::sort, but an abandoned call leaves the elements in any order.
template <typename T, typename Less>
void Sort(const Call& call, T* begin, T* end, Less less) {
  constexpr int64_t kAtOnce = 1 << 16;
  if (end - begin <= kAtOnce) return std::sort(begin, end, less);
  if (call.IsAbandoned()) return;
  T* middle = begin + (end - begin) / 2;
  std::nth_element(begin, middle, end, less);
  Sort(call, begin, middle, less);
  Sort(call, middle + 1, end, less);
}

}  // namespace quern::cpu
