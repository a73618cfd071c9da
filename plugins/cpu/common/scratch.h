#pragma once

#include <algorithm>
#include <cstddef>

#include "plugins/sdk/problem.h"

namespace quern::cpu {

// An array at a fixed place within a workspace.
template <typename T>
struct Region {
  T* In(std::byte* base) const { return reinterpret_cast<T*>(base + offset); }
  int64_t offset = 0;
};

// Lays out regions one after another, each on a cache line of its own.
class ScratchLayout {
 public:
  template <typename T>
  Region<T> Add(int64_t count) {
    const Region<T> region{bytes_};
    bytes_ += sdk::RoundUp(count * static_cast<int64_t>(sizeof(T)), QUERN_ALIGNMENT);
    return region;
  }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// Part `index` of `total` items cut into `parts` that differ by at most one.
struct Share {
  Share(int64_t total, int64_t parts, int64_t index)
      : begin(index * (total / parts) + std::min(index, total % parts)),
        count(total / parts + (index < total % parts ? 1 : 0)) {}
  int64_t end() const { return begin + count; }

  int64_t begin, count;
};

}  // namespace quern::cpu
