#include "server/models/storage/model_store.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <cstring>
#include <memory>

#include "graph/ir/errors.h"
#include "proto/stored_model.pb.h"
#include "server/engine/system/files.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

struct Trailer {
  uint64_t index_bytes, checksum;
};
constexpr auto kTrailerBytes = static_cast<int64_t>(sizeof(Trailer));

absl::Status Damaged(const File& file) {
  return absl::DataLossError(
      absl::StrCat(file.path().string(), " is damaged; upload the model again"));
}

absl::StatusOr<v1::StoredModel> ReadIndex(const File& file) {
  ABSL_ASSIGN_OR_RETURN(int64_t end, file.Size());
  end -= kTrailerBytes;
  if (end < 0) return Damaged(file);
  ABSL_ASSIGN_OR_RETURN(std::string bytes, file.Read(end, kTrailerBytes));
  Trailer trailer{};
  std::memcpy(&trailer, bytes.data(), sizeof(trailer));
  if (std::cmp_greater(trailer.index_bytes, end)) return Damaged(file);
  const auto length = static_cast<int64_t>(trailer.index_bytes);
  ABSL_ASSIGN_OR_RETURN(bytes, file.Read(end - length, length));
  end -= length;
  v1::StoredModel index;
  if (Checksum(bytes) != trailer.checksum || !index.ParseFromString(bytes)) return Damaged(file);
  if (index.format_version() > kStoredModelFormatVersion) {
    return Unimplemented(file.path().string(), " has format version ", index.format_version(),
                         ", which is newer than this Quern's ", kStoredModelFormatVersion);
  }
  for (const v1::StoredModel::Piece& piece : index.pieces()) {
    if (piece.offset() < 0 || piece.length() < 0 || piece.length() > end) return Damaged(file);
    end -= piece.length();
  }
  if (end != 0) return Damaged(file);
  return index;
}

// Reads ranges of the files of one stored upload, for one load at a time.
class Player {
 public:
  Player(File file, v1::StoredModel index)
      : file_(std::move(file)), index_(std::move(index)), is_checked_(index_.pieces_size()) {}

  // A range may lie within one piece, or span several.
  absl::StatusOr<std::string> Read(const ExternalRange& range) {
    std::string bytes;
    do {
      const int64_t done = std::ssize(bytes);
      ABSL_ASSIGN_OR_RETURN(std::string part,
                            ReadSome({range.location, range.offset + done, range.length - done}));
      done == 0 ? bytes = std::move(part) : bytes += part;
    } while (std::ssize(bytes) < range.length);
    return bytes;
  }

 private:
  absl::StatusOr<std::string> ReadSome(const ExternalRange& range) {
    int64_t position = 0;
    for (int i = 0; i < index_.pieces_size(); position += index_.pieces(i++).length()) {
      const v1::StoredModel::Piece& piece = index_.pieces(i);
      const int64_t skipped = range.offset - piece.offset();
      if (skipped < 0 || skipped > piece.length() - std::min<int64_t>(range.length, 1) ||
          piece.path() != range.location) {
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(
          std::string bytes,
          file_.Read(position + skipped, std::min(range.length, piece.length() - skipped)));
      if (is_checked_[i]) return bytes;
      ABSL_ASSIGN_OR_RETURN(const uint64_t checksum,
                            std::ssize(bytes) == piece.length()
                                ? Checksum(bytes)
                                : Checksum(file_, position, piece.length()));
      if (checksum != piece.checksum()) return Damaged(file_);
      is_checked_[i] = true;
      return bytes;
    }
    return InvalidArgument("file '", range.location, "' was not stored with the model");
  }

  const File file_;
  const v1::StoredModel index_;
  std::vector<bool> is_checked_;
};

class Recorder {
 public:
  Recorder(Draft draft, ModelSource source) : draft_(std::move(draft)), source_(std::move(source)) {
    index_.set_format_version(kStoredModelFormatVersion);
    if (source_.config_json) index_.set_config(*source_.config_json);
  }

  absl::StatusOr<std::string> Read(const ExternalRange& range) {
    ABSL_ASSIGN_OR_RETURN(std::string bytes, source_.read(range));
    ABSL_RETURN_IF_ERROR(draft_.Append(bytes));
    v1::StoredModel::Piece& piece = *index_.add_pieces();
    piece.set_path(range.location);
    piece.set_offset(range.offset);
    piece.set_length(std::ssize(bytes));
    piece.set_checksum(Checksum(bytes));
    if (const auto listed = source_.file_bytes.find(range.location);
        listed != source_.file_bytes.end())
      (*index_.mutable_file_bytes())[listed->first] = listed->second;
    return bytes;
  }

  absl::Status Commit(const fs::path& path) {
    std::string bytes = index_.SerializeAsString();
    const Trailer trailer{bytes.size(), Checksum(bytes)};
    bytes.append(reinterpret_cast<const char*>(&trailer), sizeof(trailer));
    ABSL_RETURN_IF_ERROR(draft_.Append(bytes));
    return std::move(draft_).Commit(path);
  }

 private:
  Draft draft_;
  const ModelSource source_;
  v1::StoredModel index_;
};

}  // namespace

absl::StatusOr<ModelStore> ModelStore::Open(const fs::path& data_folder) {
  ModelStore store(data_folder);
  ABSL_RETURN_IF_ERROR(Draft::Create(store.drafts_).status());
  ABSL_ASSIGN_OR_RETURN(File lock, File::Open(data_folder / "owner.lock", O_RDWR | O_CREAT));
  store.lock_ = std::make_shared<const File>(std::move(lock));
  return store;
}

absl::Status ModelStore::Own() const {
  if (flock(lock_->descriptor(), LOCK_EX | LOCK_NB) == 0) return absl::OkStatus();
  if (const int code = errno; code != EWOULDBLOCK)
    return absl::ErrnoToStatus(code, absl::StrCat("cannot lock ", lock_->path().string()));
  return absl::FailedPreconditionError(
      absl::StrCat("another daemon is using --data-dir ", lock_->path().parent_path().string(),
                   ", and only one at a time can keep uploads and state there"));
}

absl::StatusOr<std::set<std::string>> ModelStore::Names() const {
  absl::StatusOr<std::set<std::string>> names = ListFolder(models_, fs::file_type::regular);
  if (absl::IsNotFound(names.status())) return std::set<std::string>();
  return names;
}

bool ModelStore::Has(const std::string& name) const {
  std::error_code absent;
  return fs::is_regular_file(models_ / name, absent);
}

absl::StatusOr<ModelSource> ModelStore::Read(const std::string& name) const {
  ABSL_ASSIGN_OR_RETURN(File opened, File::Open(models_ / name, O_RDONLY));
  ABSL_ASSIGN_OR_RETURN(const v1::StoredModel index, ReadIndex(opened));
  const auto player = std::make_shared<Player>(std::move(opened), index);
  ModelSource source{.file_bytes = {index.file_bytes().begin(), index.file_bytes().end()},
                     .read = [player](const ExternalRange& range) { return player->Read(range); },
                     .was_accepted = true};
  if (index.has_config()) source.config_json = index.config();
  return source;
}

absl::Status ModelStore::Remove(const std::string& name) const {
  if (!Has(name)) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(Own());
  return RemoveFile(models_ / name);
}

absl::StatusOr<ModelStore::Commit> ModelStore::Record(const std::string& name,
                                                      ModelSource& source) const {
  ABSL_RETURN_IF_ERROR(Own());
  ABSL_ASSIGN_OR_RETURN(Draft draft, Draft::Create(drafts_));
  const auto recorder = std::make_shared<Recorder>(std::move(draft), source);
  source.read = [recorder](const ExternalRange& range) { return recorder->Read(range); };
  return Commit([recorder, path = models_ / name] { return recorder->Commit(path); });
}

}  // namespace quern
