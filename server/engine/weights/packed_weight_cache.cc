#include "server/engine/weights/packed_weight_cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <vector>

#include "absl/strings/escaping.h"
#include "server/engine/system/files.h"
#include "server/engine/system/log.h"
#include "server/engine/weights/digest.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// It covers the key too, so that a file under the wrong name does not pass.
std::string Trailer(std::string_view key, std::span<const std::byte> packed) {
  const uint64_t sum = Checksum(AsText(packed)) ^ Checksum(key);
  return {reinterpret_cast<const char*>(&sum), sizeof(sum)};
}

}  // namespace

bool PackedWeightCache::Takes(int64_t bytes) const {
  // Less than this is packed sooner than a file is opened.
  constexpr int64_t kMinBytes = 64 << 10;
  return !folder_.empty() && bytes >= kMinBytes && bytes < capacity_bytes_;
}

fs::path PackedWeightCache::PathOf(std::string_view key) const {
  return folder_ / absl::BytesToHexString(Sha256(key));
}

bool PackedWeightCache::Read(std::string_view key, std::span<std::byte> packed) const {
  const absl::StatusOr<File> file = File::Open(PathOf(key), O_RDONLY);
  if (!file.ok()) return false;
  // They are read and not mapped, because huge pages make kernels faster, and because a mapping
  // would show later damage to the file.
  const bool is_whole =
      file->Read(0, packed).ok() &&
      file->Read(std::ssize(packed), sizeof(uint64_t)).value_or("") == Trailer(key, packed);
  if (is_whole) futimens(file->descriptor(), nullptr);
  if (!is_whole)
    LogInfo(absl::StrCat("packing anew, since ", file->path().string(), " is damaged"));
  return is_whole;
}

void PackedWeightCache::Write(std::string_view key, std::span<const std::byte> packed) const {
  // Uploads and state share the disk, and must not fail for the sake of a cache.
  constexpr uintmax_t kSpareBytes = 1 << 30;
  std::error_code error;
  fs::create_directories(folder_, error);
  if (fs::space(folder_, error).available < packed.size() + kSpareBytes) return;
  const absl::StatusOr<File> file = File::Open(PathOf(key), O_WRONLY | O_CREAT | O_TRUNC);
  if (!file.ok() || !file->Write(0, AsText(packed)).ok() ||
      !file->Write(std::ssize(packed), Trailer(key, packed)).ok()) {
    Remove(key);
  }
}

void PackedWeightCache::Remove(std::string_view key) const {
  std::error_code absent;
  fs::remove(PathOf(key), absent);
}

void PackedWeightCache::Trim() const {
  struct Stored {
    fs::file_time_type used;
    int64_t bytes;
    fs::path path;
  };
  std::vector<Stored> files;
  std::error_code error, gone;
  for (fs::directory_iterator entry(folder_, error), end; entry != end; entry.increment(error)) {
    const auto bytes = static_cast<int64_t>(entry->file_size(gone));
    if (!gone) files.push_back({entry->last_write_time(gone), bytes, entry->path()});
  }
  std::ranges::sort(files, std::greater(), &Stored::used);
  int64_t total_bytes = 0;
  for (const Stored& file : files) {
    total_bytes += file.bytes;
    if (total_bytes > capacity_bytes_) fs::remove(file.path, gone);
  }
}

}  // namespace quern
