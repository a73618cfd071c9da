#include "server/models/storage/model_source.h"

#include <fcntl.h>

#include "graph/ir/errors.h"
#include "server/engine/system/files.h"

namespace quern {
namespace {

namespace fs = std::filesystem;
using Sizes = std::map<std::string, int64_t>;

absl::Status CheckRange(const Sizes& sizes, const ExternalRange& range) {
  const auto found = sizes.find(range.location);
  if (found == sizes.end())
    return InvalidArgument("file '", range.location, "' did not come with the model");
  if (range.offset <= found->second - range.length) return absl::OkStatus();
  return InvalidArgument("'", range.location, "' is truncated: expected ", range.length,
                         " bytes from offset ", range.offset);
}

absl::Status AddFiles(const fs::path& root, const fs::path& inner, Sizes& sizes) {
  // Links can make a folder endless.
  constexpr int kMaxDepth = 6;
  ABSL_ASSIGN_OR_RETURN(const auto files, ListFolder(root / inner, fs::file_type::regular));
  for (const std::string& name : files) {
    std::error_code error;
    const uintmax_t bytes = fs::file_size(root / inner / name, error);
    if (!error && !IsClutter(name)) sizes[inner / name] = static_cast<int64_t>(bytes);
  }
  ABSL_ASSIGN_OR_RETURN(const auto folders, ListFolder(root / inner, fs::file_type::directory));
  for (const std::string& name : folders) {
    if (IsClutter(name) || std::distance(inner.begin(), inner.end()) >= kMaxDepth) continue;
    ABSL_RETURN_IF_ERROR(AddFiles(root, inner / name, sizes));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::set<std::string>> ListFolder(const fs::path& folder, fs::file_type type) {
  std::set<std::string> names;
  std::error_code error, dangling;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (entry->status(dangling).type() == type) names.insert(entry->path().filename());
  }
  if (error)
    return absl::ErrnoToStatus(error.value(), absl::StrCat("cannot read ", folder.string()));
  return names;
}

absl::StatusOr<ModelSource> ModelSource::FromFolder(const fs::path& folder) {
  Sizes sizes;
  ABSL_RETURN_IF_ERROR(AddFiles(folder, "", sizes));
  const auto read = [folder, sizes](const ExternalRange& range) -> absl::StatusOr<std::string> {
    ABSL_RETURN_IF_ERROR(CheckRange(sizes, range));
    ABSL_ASSIGN_OR_RETURN(const File file, File::Open(folder / range.location, O_RDONLY));
    return file.Read(range.offset, range.length);
  };
  ModelSource source{.file_bytes = std::move(sizes), .read = read, .folder = folder};
  ABSL_ASSIGN_OR_RETURN(source.subfolders, ListFolder(folder, fs::file_type::directory));
  return source;
}

ModelSource ModelSource::FromMemory(std::map<std::string, std::string_view> files) {
  Sizes sizes;
  for (const auto& [path, content] : files) sizes[path] = std::ssize(content);
  const auto read = [files = std::move(files),
                     sizes](const ExternalRange& range) -> absl::StatusOr<std::string> {
    ABSL_RETURN_IF_ERROR(CheckRange(sizes, range));
    return std::string(files.at(range.location).substr(range.offset, range.length));
  };
  return ModelSource{std::move(sizes), read};
}

}  // namespace quern
