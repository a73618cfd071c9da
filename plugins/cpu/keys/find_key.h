#pragma once

#include <cstdint>

namespace quern::cpu {

// The position among keys that ascend, or else their count. It has no branch to mispredict, and
// stays within the keys even if they are out of order.
inline int64_t FindKey(const int64_t* keys, int64_t count, int64_t wanted) {
  if (count == 0) return 0;
  const auto from_first = [&](int64_t key) {
    return static_cast<uint64_t>(key) - static_cast<uint64_t>(keys[0]);
  };
  const auto end = static_cast<uint64_t>(count);
  // Categories and tokens are often numbered without gaps.
  if (from_first(keys[count - 1]) == end - 1)
    return static_cast<int64_t>(from_first(wanted) < end ? from_first(wanted) : end);
  int64_t first = 0;
  for (int64_t left = count; left > 1; left -= left >> 1)
    first += (left >> 1) & -static_cast<int64_t>(keys[first + (left >> 1)] <= wanted);
  return count + ((first - count) & -static_cast<int64_t>(keys[first] == wanted));
}

}  // namespace quern::cpu
