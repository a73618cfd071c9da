#include "server/models/storage/model_layout.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "graph/ir/errors.h"
#include "server/engine/system/text.h"
#include "server/models/storage/config_fields.h"
#include "server/models/storage/config_file.h"

namespace quern {
namespace {

constexpr char kConfigFile[] = "config.pbtxt";

// The paths within each version's folder.
using Versions = std::map<int64_t, std::set<std::string>>;

absl::Status ReadConfig(std::string_view name, const ModelSource& source, ModelLayout& layout) {
  inference::ModelConfig& config = layout.config;
  if (source.config_json) {
    ABSL_ASSIGN_OR_RETURN(config, ParseJsonConfig(*source.config_json));
  } else if (source.file_bytes.contains(kConfigFile)) {
    ABSL_ASSIGN_OR_RETURN(const std::string content, ReadSmallFile(source, kConfigFile));
    ABSL_ASSIGN_OR_RETURN(config, ParseTextConfig(content));
  } else {
    // Such as the config.pbtxt.txt that Notepad saves.
    for (const auto& [path, bytes] : source.file_bytes) {
      if (absl::StartsWithIgnoreCase(path, kConfigFile)) layout.ignored.insert("the file " + path);
    }
  }
  if (!config.name().empty() && config.name() != name)
    return InvalidArgument("expected the name '", name, "', got '", config.name(), "'");
  ABSL_ASSIGN_OR_RETURN(std::set<std::string> hints, CheckConfigFields(config));
  layout.ignored.merge(hints);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ReadLabels(const ModelSource& source,
                                                    const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string content,
                        ReadSmallFile(source, std::filesystem::path(path).lexically_normal()));
  ABSL_ASSIGN_OR_RETURN(const std::string text, DecodeText(content));
  std::vector<std::string> labels = absl::StrSplit(text, '\n');
  for (std::string& label : labels) absl::StripAsciiWhitespace(&label);
  return labels;
}

std::optional<int64_t> VersionOf(std::string_view folder) {
  int64_t version = 0;
  const bool is_number =
      absl::SimpleAtoi(folder, &version) && version >= 0 && absl::StrCat(version) == folder;
  return is_number ? std::optional(version) : std::nullopt;
}

absl::StatusOr<Versions> FindVersions(const ModelSource& source, bool is_ensemble) {
  Versions versions;
  for (const auto& [path, bytes] : source.file_bytes) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(path, absl::MaxSplits('/', 1));
    const std::optional<int64_t> version = VersionOf(parts.first);
    if (version && !parts.second.empty()) versions[*version].insert(parts.second);
  }
  for (const std::string& folder : source.subfolders) {
    if (const std::optional<int64_t> version = VersionOf(folder); version && is_ensemble)
      versions[*version];
  }
  // Git and most archives drop an ensemble's empty folder.
  if (versions.empty() && is_ensemble) versions[1];
  if (versions.empty())
    return InvalidArgument("expected its graph in a version's folder, such as 1/model.onnx");
  return versions;
}

ModelLayout::Kind KindOf(const inference::ModelConfig& config, const Versions& versions) {
  if (config.has_ensemble_scheduling()) return ModelLayout::Kind::kEnsemble;
  const std::set<std::string>& files = versions.rbegin()->second;
  const bool looks_like_python = config.default_model_filename().empty()
                                     ? files.contains("model.py") && !files.contains("model.onnx")
                                     : config.default_model_filename().ends_with(".py");
  const bool names_none = config.backend().empty() && config.platform().empty();
  return config.backend() == "python" || config.platform() == "python" ||
                 (names_none && looks_like_python)
             ? ModelLayout::Kind::kPython
             : ModelLayout::Kind::kGraph;
}

absl::Status KeepServed(const inference::ModelVersionPolicy& policy, Versions& versions,
                        std::set<std::string>& ignored) {
  if (policy.has_specific()) {
    Versions named;
    for (int64_t version : policy.specific().versions()) {
      if (versions.contains(version)) {
        named[version] = versions[version];
      } else {
        ignored.insert(absl::StrCat("version ", version, " (it has no folder)"));
      }
    }
    if (named.empty()) {
      return InvalidArgument("version_policy names no version that has a folder, only [",
                             absl::StrJoin(policy.specific().versions(), ", "), "]");
    }
    versions = std::move(named);
  } else if (!policy.has_all()) {
    while (versions.size() > std::max(policy.latest().num_versions(), 1U))
      versions.erase(versions.begin());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> FindGraph(const std::set<std::string>& files,
                                      const std::string& configured) {
  const std::string name =
      configured.empty() ? "model.onnx" : std::filesystem::path(configured).lexically_normal();
  // With external data, Triton has a folder by that name.
  for (const std::string& path : {name, name + "/model.onnx"}) {
    if (files.contains(path)) return path;
  }
  if (configured.empty() && files.contains("model.mge")) return "model.mge";
  if (configured.empty() && files.size() == 1) return *files.begin();
  return InvalidArgument("expected one named ", name, " among its ", files.size(), " files");
}

}  // namespace

absl::StatusOr<std::string> ReadSmallFile(const ModelSource& source, const std::string& path) {
  constexpr int64_t kMaxMebibytes = 16;
  const auto found = source.file_bytes.find(path);
  if (found == source.file_bytes.end()) return InvalidArgument("it is not in the model's folder");
  if (found->second > kMaxMebibytes << 20)
    return InvalidArgument("expected at most ", kMaxMebibytes, " MiB, got ", found->second,
                           " bytes");
  return source.read({path, 0, found->second});
}

absl::StatusOr<ModelLayout> ModelLayout::Read(std::string_view name, const ModelSource& source) {
  ModelLayout layout;
  ABSL_RETURN_IF_ERROR(ReadConfig(name, source, layout)).SetPrepend()
      << (source.config_json ? "config" : kConfigFile) << ": ";
  for (const inference::ModelOutput& output : layout.config.output()) {
    if (output.label_filename().empty()) continue;
    ABSL_ASSIGN_OR_RETURN(layout.labels[output.name()], ReadLabels(source, output.label_filename()),
                          _.SetPrepend() << "label file '" << output.label_filename() << "': ");
  }
  ABSL_ASSIGN_OR_RETURN(Versions versions,
                        FindVersions(source, layout.config.has_ensemble_scheduling()));
  ABSL_RETURN_IF_ERROR(KeepServed(layout.config.version_policy(), versions, layout.ignored));
  layout.kind = KindOf(layout.config, versions);
  std::string file_name = layout.config.default_model_filename();
  if (file_name.empty() && layout.kind == Kind::kPython) file_name = "model.py";
  for (const auto& [version, files] : versions) {
    std::string& path = layout.versions[version];
    if (layout.kind == Kind::kEnsemble) continue;
    ABSL_ASSIGN_OR_RETURN(path, FindGraph(files, file_name),
                          _.SetPrepend() << "version " << version << ": ");
    path = absl::StrCat(version, "/", path);
  }
  return layout;
}

}  // namespace quern
