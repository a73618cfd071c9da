#pragma once

#include <cstring>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "plugins/abi/plugin.h"

namespace quern {

// One thread's use of a device. Its work happens in order, though on an accelerator not at once.
// The host's memory is free for other uses as soon as a call returns.
class Turn {
 public:
  using Work = absl::FunctionRef<absl::Status()>;
  // Returns memory for an output of this shape, or null.
  using OutputAllocator = absl::FunctionRef<void*(std::span<const int64_t>)>;
  // Gives the content of one chunk. Calls may come from several threads at once.
  using Producer = absl::FunctionRef<void(std::span<std::byte> chunk, int64_t offset)>;

  Turn() = default;
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  virtual ~Turn() = default;

  // Valid until the next.
  virtual QuernCall Call(void* const* tensors, void* packed, void* workspace,
                         const OutputAllocator* allocator) = 0;

  // `memory` is the device's.
  virtual absl::Status Generate(std::byte* memory, int64_t bytes, Producer produce) = 0;
  virtual absl::Status Fill(std::byte* memory, int64_t bytes, uint8_t value) = 0;
  virtual absl::Status Download(const std::byte* memory, int64_t bytes, void* to) = 0;
  absl::Status Upload(std::byte* memory, int64_t bytes, const void* from) {
    return Generate(memory, bytes, [from](std::span<std::byte> chunk, int64_t offset) {
      std::memcpy(chunk.data(), static_cast<const std::byte*>(from) + offset, chunk.size());
    });
  }

  // Recreates what a kernel meets in the midst of a model, with `cold` in no cache.
  virtual void PrepareToTime(std::span<std::byte> /*cold*/) {}
  // Empty if other work disturbed it, which a request never minds. Work that is `capturable` may be
  // run several times.
  virtual absl::StatusOr<std::optional<double>> Seconds(Work work, bool capturable) = 0;
};

}  // namespace quern
