#pragma once

#include "server/engine/device/memory.h"

namespace quern {

// Memory that stays warm from one request of a stream to the next. Any thread may ask its size.
class StreamArena {
 public:
  explicit StreamArena(MemoryBudget& budget) : budget_(budget) {}

  // It moves only if it has to grow.
  absl::StatusOr<std::byte*> Get(int64_t bytes);
  void Release();
  int64_t bytes() const { return bytes_; }

 private:
  MemoryBudget& budget_;
  Allocation memory_;
  std::atomic<int64_t> bytes_ = 0;
};

}  // namespace quern
