#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "server/models/storage/model_source.h"

namespace quern {

// The folders of models that the operator named, seen as one. Each call looks at the disk anew.
class Repositories {
 public:
  explicit Repositories(std::vector<std::filesystem::path> roots) : roots_(std::move(roots)) {}

  // Fails if any of them cannot be read.
  absl::StatusOr<std::set<std::string>> Names() const;
  bool Has(const std::string& name) const { return !FoldersOf(name).empty(); }
  // Fails if two of them have the name, since neither is more likely to be meant.
  absl::StatusOr<ModelSource> Read(const std::string& name) const;
  // Changes whenever a file of the model is added, removed or written.
  std::string Stamp(const std::string& name) const;

 private:
  std::vector<std::filesystem::path> FoldersOf(const std::string& name) const;

  std::vector<std::filesystem::path> roots_;
};

absl::Status NotInRepository(std::string_view name);

}  // namespace quern
