#include "server/engine/system/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace quern {
namespace {

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

absl::Status Failure(std::string_view action, const std::filesystem::path& path, int code = errno) {
  return absl::ErrnoToStatus(code, absl::StrCat("cannot ", action, " ", path.string()));
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return Failure("read", path, error.value());
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) return Failure("read", path);
  std::string content(size, 0);
  content.resize(std::fread(content.data(), 1, size, file.get()));
  if (std::ferror(file.get()) != 0) return Failure("read", path);
  return content;
}

absl::Status ReplaceFile(const std::filesystem::path& path,
                         absl::FunctionRef<std::string()> content) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  if (error) return Failure("create", path.parent_path(), error.value());
  const int folder = open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return Failure("open", path.parent_path());
  const absl::Cleanup unlock = [folder] { close(folder); };
  if (flock(folder, LOCK_EX) != 0) return Failure("lock", path.parent_path());

  const std::string bytes = content();
  const std::string draft = path.string() + ".new";
  const File file(std::fopen(draft.c_str(), "wbe"));
  const bool written = file &&
                       std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
                       std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0 &&
                       std::rename(draft.c_str(), path.c_str()) == 0 && fsync(folder) == 0;
  if (written) return absl::OkStatus();
  const absl::Status failure = Failure("write", path);
  std::remove(draft.c_str());
  return failure;
}

absl::Status RemoveFile(const std::filesystem::path& path) {
  return std::remove(path.c_str()) == 0 || errno == ENOENT ? absl::OkStatus()
                                                           : Failure("remove", path);
}

}  // namespace quern
