#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "graph/ir/graph_source.h"

namespace quern {

using ReadRange = std::function<absl::StatusOr<std::string>(const ExternalRange&)>;

// One model's folder in Triton's layout, wherever its bytes are.
struct ModelSource {
  // Everything below the folder, but for hidden entries.
  static absl::StatusOr<ModelSource> FromFolder(const std::filesystem::path& folder);
  // It borrows the contents.
  static ModelSource FromMemory(std::map<std::string, std::string_view> files);

  // By paths such as "1/model.onnx". External data need not be listed.
  std::map<std::string, int64_t> file_bytes;
  // Its locations are such paths too. They may come from a client, so no source opens one that it
  // did not find itself.
  ReadRange read;
  // Called once nothing more will be read, so that the bytes can go before the weights are packed.
  std::function<void()> close = [] {};
  // It stands in for config.pbtxt.
  std::optional<std::string> config_json;
  // It is a stored upload, so some release has loaded it just as it is.
  bool was_accepted = false;
  // These two are set only for a model of the repository. The second names the folders in it, even
  // the empty ones.
  std::filesystem::path folder;
  std::set<std::string> subfolders;
};

// The names in a folder, sorted, of the entries of this type once links are followed.
absl::StatusOr<std::set<std::string>> ListFolder(const std::filesystem::path& folder,
                                                 std::filesystem::file_type type);

// Whether a repository's entry is what editors, file managers or volumes leave there.
inline bool IsClutter(std::string_view name) {
  return name.starts_with('.') || name == "lost+found" || name == "__MACOSX";
}

}  // namespace quern
