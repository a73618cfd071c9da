#include "server/models/storage/repositories.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "graph/ir/errors.h"

namespace quern {

absl::Status NotInRepository(std::string_view name) {
  return absl::NotFoundError(absl::StrCat("no model named '", name, "' is in the repository"));
}

absl::StatusOr<std::set<std::string>> Repositories::Names() const {
  std::set<std::string> names;
  for (const std::filesystem::path& root : roots_) {
    ABSL_ASSIGN_OR_RETURN(std::set<std::string> found,
                          ListFolder(root, std::filesystem::file_type::directory));
    names.merge(found);
  }
  std::erase_if(names, IsClutter);
  return names;
}

std::vector<std::filesystem::path> Repositories::FoldersOf(const std::string& name) const {
  std::vector<std::filesystem::path> folders;
  std::error_code absent;
  for (const std::filesystem::path& root : roots_) {
    const std::filesystem::path folder = root / name;
    const auto is_same = [&](const std::filesystem::path& earlier) {
      return std::filesystem::equivalent(earlier, folder, absent);
    };
    if (!IsClutter(name) && std::filesystem::is_directory(folder, absent) &&
        std::ranges::none_of(folders, is_same)) {
      folders.push_back(folder);
    }
  }
  return folders;
}

absl::StatusOr<ModelSource> Repositories::Read(const std::string& name) const {
  const std::vector<std::filesystem::path> folders = FoldersOf(name);
  if (folders.empty()) return NotInRepository(name);
  if (folders.size() == 1) return ModelSource::FromFolder(folders[0]);
  return InvalidArgument("both ", folders[0].string(), " and ", folders[1].string(),
                         " hold it; remove or rename one");
}

std::string Repositories::Stamp(const std::string& name) const {
  const absl::StatusOr<ModelSource> source = Read(name);
  if (!source.ok()) return source.status().ToString();
  std::string stamp = source->folder / absl::StrJoin(source->subfolders, "/");
  for (const auto& [path, bytes] : source->file_bytes) {
    // Python writes these as it loads the model.
    if (absl::StrContains(path, "__pycache__/")) continue;
    std::error_code gone;
    const auto written = std::filesystem::last_write_time(source->folder / path, gone);
    absl::StrAppend(&stamp, "\n", path, " ", bytes, " ", written.time_since_epoch().count());
  }
  return stamp;
}

}  // namespace quern
