#pragma once

#include <span>
#include <string_view>

#include "server/engine/device/memory.h"

namespace quern::api {

// Uninitialized memory for a request's bytes, counted against its budget and aligned to a cache
// line.
class Buffer {
 public:
  // The C library reuses blocks up to this size, which spares them their page faults. Larger ones
  // are mapped afresh, and so had better be in huge pages.
  static constexpr int kLargestOnHeap = 32 << 20;
  static constexpr int64_t kAlignment = 64;

  static absl::StatusOr<Buffer> Create(MemoryBudget& memory, int64_t bytes,
                                       std::string_view purpose);

  std::span<char> bytes() const { return bytes_; }

 private:
  Allocation mapped_;
  Reservation reservation_;
  std::unique_ptr<char[]> on_heap_;
  std::span<char> bytes_;
};

}  // namespace quern::api
