#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"
#include "proto/inference.pb.h"
#include "server/engine/system/files.h"

namespace quern::api {

// The POSIX shared memory that clients have registered. Thread-safe. It is read and written as a
// file and never mapped, so a client that shrinks or changes it cannot upset a run.
class SharedMemory {
 public:
  // Part of a region. It stays usable after that is unregistered.
  struct Window {
    absl::Status Read(std::span<std::byte> into) const { return file->Read(offset, into); }
    absl::Status Write(std::string_view data) const;

    std::shared_ptr<const File> file;
    int64_t offset, bytes;
  };

  explicit SharedMemory(bool enabled) : enabled_(enabled) {}
  bool enabled() const { return enabled_; }

  absl::Status Register(const inference::SystemSharedMemoryRegisterRequest& request);
  // For these two, an empty name means all.
  void Unregister(const std::string& name);
  absl::StatusOr<inference::SystemSharedMemoryStatusResponse> Describe(
      const std::string& name) const;

  // The offset is from the region's start.
  absl::StatusOr<Window> Find(const std::string& name, int64_t offset, int64_t bytes) const;

 private:
  struct Region {
    std::string key;
    Window window;
  };

  const bool enabled_;
  mutable absl::Mutex mutex_;
  std::map<std::string, Region> regions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern::api
