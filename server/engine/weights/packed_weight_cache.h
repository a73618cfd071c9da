#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "server/engine/device/cpu.h"

namespace quern {

// Packed weights on disk, for a later process. Each has a file, with a checksum after its bytes.
// Whatever goes wrong with one costs only the time to pack it again. Thread-safe, and processes may
// share the folder.
class PackedWeightCache {
 public:
  // With no folder or no capacity, it keeps nothing.
  PackedWeightCache(std::filesystem::path folder, int64_t capacity_bytes)
      : folder_(capacity_bytes > 0 ? std::move(folder) : ""), capacity_bytes_(capacity_bytes) {}

  bool Takes(int64_t bytes) const;
  // `key` must name everything that the bytes depend on. Returns whether it has filled `packed`.
  bool Read(std::string_view key, std::span<std::byte> packed, Cpu& cpu, Priority priority) const;
  void Write(std::string_view key, std::span<const std::byte> packed) const;
  void Remove(std::string_view key) const;
  // Removes those that were least recently used, until the rest are within the capacity.
  void Trim() const;

 private:
  std::filesystem::path PathOf(std::string_view key) const;

  const std::filesystem::path folder_;
  const int64_t capacity_bytes_;
};

}  // namespace quern
