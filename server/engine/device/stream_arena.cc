#include "server/engine/device/stream_arena.h"

#include "absl/status/status_macros.h"

namespace quern {

absl::StatusOr<std::byte*> StreamArena::Get(int64_t bytes) {
  if (!memory_ || bytes > bytes_) {
    Release();
    ABSL_ASSIGN_OR_RETURN(memory_, budget_.Allocate(bytes, "the activations", tenure_));
    bytes_ = bytes;
  }
  return memory_.get();
}

void StreamArena::Release() {
  bytes_ = 0;
  memory_ = Allocation();
}

}  // namespace quern
