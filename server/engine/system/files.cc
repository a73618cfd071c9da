#include "server/engine/system/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "xxhash.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

absl::Status Failure(std::string_view action, const fs::path& path, int code = errno) {
  return absl::ErrnoToStatus(code, absl::StrCat("cannot ", action, " ", path.string()));
}

// Creates it if need be. Other processes wait until it is closed.
absl::StatusOr<File> LockFolder(const fs::path& path) {
  ABSL_RETURN_IF_ERROR(CreateFolder(path));
  ABSL_ASSIGN_OR_RETURN(File folder, File::Open(path, O_RDONLY | O_DIRECTORY));
  if (flock(folder.descriptor(), LOCK_EX) != 0) return Failure("lock", path);
  return folder;
}

absl::Status MoveInto(const File& folder, const File& draft, const fs::path& path) {
  const bool moved = fsync(draft.descriptor()) == 0 &&
                     std::rename(draft.path().c_str(), path.c_str()) == 0 &&
                     fsync(folder.descriptor()) == 0;
  return moved ? absl::OkStatus() : Failure("write", path);
}

}  // namespace

absl::StatusOr<File> File::Open(const fs::path& path, int flags) {
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor < 0) return Failure((flags & O_ACCMODE) == O_RDONLY ? "read" : "write to", path);
  return File(descriptor, path);
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::StatusOr<int64_t> File::Size() const {
  struct stat facts{};
  if (fstat(descriptor_, &facts) != 0) return Failure("read", path_);
  return facts.st_size;
}

absl::StatusOr<std::string> File::Read(int64_t offset, int64_t length) const {
  std::string bytes(length, 0);
  ABSL_RETURN_IF_ERROR(Read(offset, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

absl::Status File::Read(int64_t offset, std::span<std::byte> into) const {
  const int64_t length = std::ssize(into);
  for (int64_t done = 0; done < length;) {
    const ssize_t count = pread(descriptor_, &into[done], length - done, offset + done);
    if (count < 0) return Failure("read", path_);
    if (count == 0) {
      return absl::InvalidArgumentError(absl::StrCat(path_.string(), " is truncated: expected ",
                                                     length, " bytes from offset ", offset));
    }
    done += count;
  }
  return absl::OkStatus();
}

absl::Status File::Write(int64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count <= 0) return Failure("write to", path_);
    bytes.remove_prefix(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::Status File::Truncate(int64_t bytes) const {
  return ftruncate(descriptor_, bytes) == 0 ? absl::OkStatus() : Failure("write to", path_);
}

absl::Status File::Sync() const {
  return fsync(descriptor_) == 0 ? absl::OkStatus() : Failure("sync", path_);
}

bool File::IsAtItsPath() const {
  struct stat opened{}, named{};
  return fstat(descriptor_, &opened) == 0 && stat(path_.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

absl::Status File::MoveTo(const fs::path& path) {
  if (std::rename(path_.c_str(), path.c_str()) != 0) return Failure("write", path);
  path_ = path;
  return absl::OkStatus();
}

absl::Status CreateFolder(const fs::path& path) {
  std::error_code error;
  std::vector<fs::path> missing;
  for (fs::path folder = fs::absolute(path, error);
       folder.has_relative_path() && !fs::exists(folder, error); folder = folder.parent_path()) {
    missing.push_back(folder);
  }
  fs::create_directories(path, error);
  if (error) return Failure("create", path, error.value());
  for (const fs::path& folder : missing) ABSL_RETURN_IF_ERROR(SyncFolder(folder.parent_path()));
  return absl::OkStatus();
}

absl::Status SyncFolder(const fs::path& path) {
  ABSL_ASSIGN_OR_RETURN(const File folder, File::Open(path, O_RDONLY | O_DIRECTORY));
  return folder.Sync();
}

absl::StatusOr<Draft> Draft::Create(const fs::path& folder) {
  ABSL_ASSIGN_OR_RETURN(const File lock, LockFolder(folder));
  // A live draft is locked.
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const absl::StatusOr<File> other = File::Open(entry->path(), O_RDWR);
    if (other.ok() && flock(other->descriptor(), LOCK_EX | LOCK_NB) == 0)
      unlink(entry->path().c_str());
  }
  std::string path = folder / "XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) return Failure("write to", folder);
  Draft draft(File(descriptor, path));
  if (flock(descriptor, LOCK_EX) != 0) return Failure("lock", path);
  return draft;
}

Draft::~Draft() {
  if (file_.descriptor() >= 0) unlink(file_.path().c_str());
}

absl::Status Draft::Append(std::string_view bytes) {
  return file_.Write(std::exchange(bytes_, bytes_ + std::ssize(bytes)), bytes);
}

absl::Status Draft::Commit(const fs::path& path) && {
  ABSL_ASSIGN_OR_RETURN(const File folder, LockFolder(path.parent_path()));
  ABSL_RETURN_IF_ERROR(MoveInto(folder, file_, path));
  const File committed = std::move(file_);
  return absl::OkStatus();
}

uint64_t Checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

absl::StatusOr<uint64_t> Checksum(const File& file, int64_t offset, int64_t length) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  XXH3_64bits_reset(state.get());
  std::vector<std::byte> buffer(256 << 10);
  for (int64_t done = 0; done < length; done += std::ssize(buffer)) {
    buffer.resize(std::min(std::ssize(buffer), length - done));
    ABSL_RETURN_IF_ERROR(file.Read(offset + done, buffer));
    XXH3_64bits_update(state.get(), buffer.data(), buffer.size());
  }
  return XXH3_64bits_digest(state.get());
}

absl::StatusOr<std::string> ReadFile(const fs::path& path) {
  ABSL_ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, file.Size());
  return file.Read(0, bytes);
}

absl::Status ReplaceFile(const fs::path& path, absl::FunctionRef<std::string()> content) {
  ABSL_ASSIGN_OR_RETURN(const File folder, LockFolder(path.parent_path()));
  ABSL_ASSIGN_OR_RETURN(const File draft,
                        File::Open(path.string() + ".new", O_WRONLY | O_CREAT | O_TRUNC));
  absl::Status status = draft.Write(0, content());
  if (status.ok()) status = MoveInto(folder, draft, path);
  if (!status.ok()) unlink(draft.path().c_str());
  return status;
}

absl::Status RemoveFile(const fs::path& path) {
  if (unlink(path.c_str()) != 0)
    return errno == ENOENT ? absl::OkStatus() : Failure("remove", path);
  return SyncFolder(path.parent_path());
}

}  // namespace quern
