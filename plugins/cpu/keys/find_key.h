#pragma once

#include <algorithm>
#include <cstdint>

namespace quern::cpu {

// For each of some wanted keys, its position among keys that ascend, or else their count. It has no
// branch to mispredict, and stays within the keys even if they are out of order. The searches take
// their steps together, since each step waits for the one before it.
template <int kTogether>
void FindKeys(const int64_t* keys, int64_t count, const int64_t* wanted, int64_t* positions) {
  if (count == 0) return static_cast<void>(std::fill_n(positions, kTogether, 0));
  const auto from_first = [&](int64_t key) {
    return static_cast<uint64_t>(key) - static_cast<uint64_t>(keys[0]);
  };
  const auto end = static_cast<uint64_t>(count);
  // Categories and tokens are often numbered without gaps.
  if (from_first(keys[count - 1]) == end - 1) {
    for (int i = 0; i < kTogether; ++i)
      positions[i] = static_cast<int64_t>(std::min(from_first(wanted[i]), end));
    return;
  }
  int64_t first[kTogether] = {};
  for (int64_t left = count; left > 1; left -= left >> 1) {
#pragma GCC unroll 8
    for (int i = 0; i < kTogether; ++i)
      first[i] += (left >> 1) & -static_cast<int64_t>(keys[first[i] + (left >> 1)] <= wanted[i]);
  }
  for (int i = 0; i < kTogether; ++i)
    positions[i] =
        count + ((first[i] - count) & -static_cast<int64_t>(keys[first[i]] == wanted[i]));
}

inline int64_t FindKey(const int64_t* keys, int64_t count, int64_t wanted) {
  int64_t position = 0;
  FindKeys<1>(keys, count, &wanted, &position);
  return position;
}

}  // namespace quern::cpu
