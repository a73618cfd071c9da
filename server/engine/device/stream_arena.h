#pragma once

#include "server/engine/device/memory.h"

namespace quern {

// Memory that stays warm from one request of a stream to the next.
class StreamArena {
 public:
  StreamArena(MemoryBudget& budget, MemoryBudget::Tenure tenure)
      : budget_(budget), tenure_(tenure) {}

  // It moves only if it has to grow.
  absl::StatusOr<std::byte*> Get(int64_t bytes);
  void Release();
  int64_t bytes() const { return bytes_; }

 private:
  MemoryBudget& budget_;
  const MemoryBudget::Tenure tenure_;
  Allocation memory_;
  int64_t bytes_ = 0;
};

}  // namespace quern
