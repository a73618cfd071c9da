#pragma once

#include <algorithm>
#include <exception>

#include "plugins/cpu/algorithms.h"

namespace quern::cpu {

// Runs `arrange` with a comparison of `count` elements, which ends it if the call is abandoned.
template <typename Less, typename Arrange>
void ArrangeUnlessAbandoned(const Call& call, int64_t count, Less less, Arrange arrange) {
  constexpr int64_t kBetweenChecks = 1 << 16;
  if (count <= kBetweenChecks) return arrange(less);
  struct Abandoned : std::exception {};
  int64_t comparisons = 0;
  try {
    arrange([&](const auto& a, const auto& b) {
      if (++comparisons % kBetweenChecks == 0 && call.IsAbandoned()) throw Abandoned();
      return less(a, b);
    });
  } catch (const Abandoned&) {
    return;
  }
}

// As std::sort and std::nth_element, but an abandoned call leaves the elements in any order, and
// may leave one in place of another.
template <typename T, typename Less>
void Sort(const Call& call, T* begin, T* end, Less less) {
  ArrangeUnlessAbandoned(call, end - begin, less, [&](auto by) { std::sort(begin, end, by); });
}
template <typename T, typename Less>
void PlaceNth(const Call& call, T* begin, T* nth, T* end, Less less) {
  ArrangeUnlessAbandoned(call, end - begin, less,
                         [&](auto by) { std::nth_element(begin, nth, end, by); });
}

}  // namespace quern::cpu
