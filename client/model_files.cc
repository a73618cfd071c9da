#include "client/model_files.h"

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "absl/strings/str_cat.h"

namespace quern::client {

absl::Status SendFile(const std::filesystem::path& file, uint64_t offset, uint64_t length,
                      uint64_t chunk_bytes, const std::function<bool(std::string)>& send) {
  std::ifstream source(file, std::ios::binary);
  if (!source) return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", file.string()));
  source.seekg(static_cast<std::streamoff>(offset));
  for (uint64_t sent = 0; sent < length; sent += chunk_bytes) {
    std::string chunk(std::min(chunk_bytes, length - sent), 0);
    if (!source.read(chunk.data(), std::ssize(chunk))) {
      return absl::InvalidArgumentError(absl::StrCat(
          file.string(), " is truncated: expected at least ", offset + length, " bytes"));
    }
    if (!send(std::move(chunk))) break;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::filesystem::path> FindBeside(const std::filesystem::path& model,
                                                 const std::string& location) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path folder = fs::absolute(model, error).parent_path(), named = folder / location;
  fs::path file = fs::canonical(named, error);
  if (error)
    return absl::ErrnoToStatus(error.value(), absl::StrCat("cannot read ", named.string()));
  for (const fs::path& allowed :
       {fs::canonical(folder, error), fs::canonical(model, error).parent_path()}) {
    if (!allowed.empty() && std::ranges::mismatch(allowed, file).in1 == allowed.end() &&
        fs::is_regular_file(file, error))
      return file;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("'", location, "' is not a file inside the model's folder"));
}

}  // namespace quern::client
