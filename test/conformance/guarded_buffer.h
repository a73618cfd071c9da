#pragma once

#include <memory>
#include <string>

#include "server/engine/device/device.h"

namespace quern::conformance {

// As a float it is NaN, which spreads into any result that reads it.
inline constexpr char kPoison = static_cast<char>(0xFF);

// A device's memory, placed so that an access outside it shows. It starts out poisoned.
class GuardedBuffer {
 public:
  // On the CPU the guarded end lies against an unmapped page. On an accelerator it is the end of an
  // allocation, for sanitizers to watch, and the other has a poisoned margin.
  enum class Guard { kEnd, kStart };

  static absl::StatusOr<std::unique_ptr<GuardedBuffer>> Create(Device& device, int64_t bytes,
                                                               int64_t alignment, Guard guard);

  std::byte* data() const { return memory_.get() + lead_bytes_; }
  absl::Status Write(const std::string& content) const;
  absl::Status Poison() const { return Write(std::string(bytes_, kPoison)); }
  // Fails if something has written to a margin.
  absl::StatusOr<std::string> Read() const;

 private:
  GuardedBuffer(Device& device, int64_t bytes) : device_(device), bytes_(bytes) {}
  void MapPages(int64_t alignment, Guard guard);
  absl::Status Allocate(int64_t alignment, Guard guard);

  Device& device_;
  const int64_t bytes_;
  // The margins around the data.
  int64_t lead_bytes_ = 0, trail_bytes_ = 0;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace quern::conformance
