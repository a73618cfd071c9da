#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace quern {

// An open file or folder. Thread-safe. Errors name it.
class File {
 public:
  // Takes open(2)'s flags. NOT_FOUND if there is no such file.
  static absl::StatusOr<File> Open(const std::filesystem::path& path, int flags);
  File(int descriptor, std::filesystem::path path)
      : descriptor_(descriptor), path_(std::move(path)) {}
  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}
  File& operator=(File&&) = delete;
  ~File();

  int descriptor() const { return descriptor_; }
  const std::filesystem::path& path() const { return path_; }

  absl::StatusOr<int64_t> Size() const;
  // INVALID_ARGUMENT if it ends sooner.
  absl::StatusOr<std::string> Read(int64_t offset, int64_t length) const;
  absl::Status Read(int64_t offset, std::span<std::byte> into) const;
  absl::Status Write(int64_t offset, std::string_view bytes) const;
  absl::Status Truncate(int64_t bytes) const;
  // Returns once what was written is on the disk.
  absl::Status Sync() const;

  // False if it has been removed or replaced since it was opened.
  bool IsAtItsPath() const;
  // Renames it, in place of any other file. No other thread may be using it.
  absl::Status MoveTo(const std::filesystem::path& path);

 private:
  int descriptor_;
  std::filesystem::path path_;
};

// A file that appears whole or not at all.
class Draft {
 public:
  // Also removes the drafts that dead processes left in the folder, which holds nothing else.
  static absl::StatusOr<Draft> Create(const std::filesystem::path& folder);
  Draft(Draft&&) = default;
  ~Draft();

  absl::Status Append(std::string_view bytes);
  // Once this returns it is on disk, and a crash before that leaves any older file whole.
  absl::Status Commit(const std::filesystem::path& path) &&;

 private:
  explicit Draft(File file) : file_(std::move(file)) {}

  File file_;
  int64_t bytes_ = 0;
};

// Creates it and its parents if need be, so that a power cut does not undo that.
absl::Status CreateFolder(const std::filesystem::path& path);
// Returns once the names in it are on the disk.
absl::Status SyncFolder(const std::filesystem::path& path);

// What stored files guard their contents with, so it never changes.
uint64_t Checksum(std::string_view bytes);
// The same for part of a file, which need not fit in memory.
absl::StatusOr<uint64_t> Checksum(const File& file, int64_t offset, int64_t length);

// NOT_FOUND if there is no such file.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Replaces a file with what `content` returns, creating its folder if need be. Processes take
// turns, so `content` may merge with the old file. It is as safe as Draft::Commit.
absl::Status ReplaceFile(const std::filesystem::path& path,
                         absl::FunctionRef<std::string()> content);

// For good, once this returns. No such file is no error.
absl::Status RemoveFile(const std::filesystem::path& path);

}  // namespace quern
