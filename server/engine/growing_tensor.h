#pragma once

#include <memory>
#include <string_view>

#include "server/engine/device/accelerator.h"

namespace quern {

// The memory of a tensor that is appended to, such as the keys of all the tokens so far. The axis
// along which it grows lies outermost, so the tensor before a step is the beginning of the tensor
// after it, and the two share their memory. A step that fails has written only behind the earlier
// one. Only one thread at a time may read or extend tensors that share memory.
class GrowingTensor {
 public:
  // What a new tensor begins with.
  struct Prefix {
    std::string_view bytes;
    // Set if the bytes are those of a growing tensor.
    const GrowingTensor* tensor = nullptr;
  };
  // The rest of the bytes are unset. It copies the prefix only if that is no growing tensor, or if
  // a longer one still lies behind it. With an accelerator it lies there, as a growing prefix must.
  static absl::StatusOr<std::shared_ptr<const GrowingTensor>> Extend(Prefix prefix, int64_t axis,
                                                                     int64_t bytes,
                                                                     MemoryBudget& memory,
                                                                     std::string_view name,
                                                                     Accelerator* accelerator);
  GrowingTensor(const GrowingTensor&) = delete;
  GrowingTensor& operator=(const GrowingTensor&) = delete;
  ~GrowingTensor();

  // Extending it may change this.
  char* address() const;
  // Null if the host can read it.
  Accelerator* accelerator() const;
  int64_t axis() const { return axis_; }
  int64_t bytes() const { return bytes_; }
  // What counts against the memory limit.
  int64_t capacity_bytes() const;

 private:
  class Block;

  GrowingTensor(std::shared_ptr<Block> block, int64_t axis, int64_t bytes);
  bool IsLongest() const;

  const std::shared_ptr<Block> block_;
  const int64_t axis_, bytes_;
};

}  // namespace quern
