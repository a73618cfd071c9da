#include "server/api/buffer.h"

#include "absl/status/status_macros.h"
#include "server/engine/device/host_memory.h"

namespace quern::api {

absl::StatusOr<Buffer> Buffer::Create(MemoryBudget& memory, int64_t bytes,
                                      std::string_view purpose) {
  Buffer buffer;
  if (bytes > kLargestOnHeap) {
    ABSL_ASSIGN_OR_RETURN(buffer.mapped_, memory.Allocate(bytes, purpose));
    buffer.bytes_ = std::span(reinterpret_cast<char*>(buffer.mapped_.get()), bytes);
    return buffer;
  }
  ABSL_ASSIGN_OR_RETURN(buffer.reservation_, memory.Reserve(bytes, purpose));
  buffer.on_heap_ = std::make_unique_for_overwrite<char[]>(bytes + kAlignment);
  char* first = buffer.on_heap_.get();
  buffer.bytes_ = std::span(first + (-reinterpret_cast<intptr_t>(first) & (kAlignment - 1)), bytes);
  PreferHugePages(buffer.bytes_);
  return buffer;
}

}  // namespace quern::api
