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

// Chunks are read side by side, and each is summed while it is still in the processor's cache.
constexpr size_t kChunkBytes = 512 << 10;

size_t CountChunks(size_t bytes) { return (bytes + kChunkBytes - 1) / kChunkBytes; }

template <typename Byte>
std::span<Byte> ChunkOf(std::span<Byte> packed, size_t index) {
  return packed.subspan(index * kChunkBytes,
                        std::min(kChunkBytes, packed.size() - index * kChunkBytes));
}

// It covers the key too, so that a file under the wrong name does not pass.
std::string Trailer(std::string_view key, std::span<const uint64_t> chunk_sums) {
  const uint64_t sum = Checksum(AsText(std::as_bytes(chunk_sums))) ^ Checksum(key);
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

bool PackedWeightCache::Read(std::string_view key, std::span<std::byte> packed, Cpu& cpu,
                             Priority priority) const {
  const absl::StatusOr<File> file = File::Open(PathOf(key), O_RDONLY);
  if (!file.ok()) return false;
  // They are read and not mapped, because huge pages make kernels faster, and because a mapping
  // would show later damage to the file.
  std::vector<uint64_t> sums(CountChunks(packed.size()));
  std::atomic<bool> is_whole = true;
  CpuTurn(cpu, priority).ParallelFor(std::ssize(sums), [&](int64_t i) {
    if (!file->Read(i * static_cast<int64_t>(kChunkBytes), ChunkOf(packed, i)).ok())
      is_whole = false;
    sums[i] = Checksum(AsText(ChunkOf(packed, i)));
  });
  if (file->Read(std::ssize(packed), sizeof(uint64_t)).value_or("") != Trailer(key, sums))
    is_whole = false;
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
  std::vector<uint64_t> sums(CountChunks(packed.size()));
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = Checksum(AsText(ChunkOf(packed, i)));
  const absl::StatusOr<File> file = File::Open(PathOf(key), O_WRONLY | O_CREAT | O_TRUNC);
  if (!file.ok() || !file->Write(0, AsText(packed)).ok() ||
      !file->Write(std::ssize(packed), Trailer(key, sums)).ok()) {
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
