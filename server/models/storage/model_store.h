#pragma once

#include <memory>

#include "server/engine/system/files.h"
#include "server/models/storage/model_source.h"

namespace quern {

inline constexpr uint32_t kStoredModelFormatVersion = 1;

// Keeps uploads across restarts, one file each, as proto/stored_model.proto describes. A name must
// be fit for a file. Thread-safe. Any process may read them, but only the folder's owner changes
// them.
class ModelStore {
 public:
  // Fails if it cannot write there.
  static absl::StatusOr<ModelStore> Open(const std::filesystem::path& data_folder);

  // Makes this the owner of the data folder for as long as it lives, or fails if another is. Remove
  // and Record call it.
  absl::Status Own() const;

  absl::StatusOr<std::set<std::string>> Names() const;
  bool Has(const std::string& name) const;
  absl::StatusOr<ModelSource> Read(const std::string& name) const;
  absl::Status Remove(const std::string& name) const;

  // Has the source write down whatever is read from it. The result stores that under the name, on
  // disk and in place of any older file. If it is never called, nothing is left.
  using Commit = std::function<absl::Status()>;
  absl::StatusOr<Commit> Record(const std::string& name, ModelSource& source) const;

 private:
  explicit ModelStore(const std::filesystem::path& data_folder)
      : models_(data_folder / "models"), drafts_(data_folder / "drafts") {}

  std::filesystem::path models_, drafts_;
  // The owner has it locked. It is a file, since a folder's lock does not reach across NFS.
  std::shared_ptr<const File> lock_;
};

}  // namespace quern
