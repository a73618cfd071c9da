#include "server/models/state_log.h"

#include <fcntl.h>

#include <bit>
#include <utility>

#include "absl/time/clock.h"
#include "graph/ir/errors.h"
#include "graph/serialization/native.h"
#include "proto/state.pb.h"
#include "server/engine/system/log.h"

namespace quern {
namespace {

constexpr uint64_t kLogFormatVersion = 2;
constexpr char kLogMagic[] = {'Q', 'U', 'E', 'R', 'N', 'V', 'A', 'R'};

// It leaves most of the promised second to the disk.
constexpr absl::Duration kSyncDelay = absl::Milliseconds(200);
constexpr absl::Duration kDelayAfterFailedSync = absl::Seconds(5);

template <typename T>
std::string_view RawBytes(const T& fields) {
  return {reinterpret_cast<const char*>(&fields), sizeof(fields)};
}

template <typename T>
absl::StatusOr<T> ReadRaw(const File& file, int64_t offset) {
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, file.Read(offset, sizeof(T)));
  T fields{};
  bytes.copy(reinterpret_cast<char*>(&fields), sizeof(fields));
  return fields;
}

struct LogHeader {
  uint64_t ChecksumOfFields() const {
    return Checksum(RawBytes(*this).substr(0, offsetof(LogHeader, checksum)));
  }

  uint64_t magic, format_version;
  // A bad record before this point is damage. After it, it is a write that a crash cut short.
  int64_t synced_bytes;
  uint64_t checksum;
};
constexpr auto kLogHeaderBytes = static_cast<int64_t>(sizeof(LogHeader));

struct RecordHeader {
  uint64_t message_bytes, checksum;
};
constexpr auto kRecordHeaderBytes = static_cast<int64_t>(sizeof(RecordHeader));

absl::Status WriteLogHeader(const File& file, int64_t synced_bytes) {
  LogHeader header{std::bit_cast<uint64_t>(kLogMagic), kLogFormatVersion, synced_bytes};
  header.checksum = header.ChecksumOfFields();
  return file.Write(0, RawBytes(header));
}

// The header may only claim what is on the disk already.
absl::Status SyncUpTo(const File& file, int64_t end) {
  ABSL_RETURN_IF_ERROR(file.Sync());
  ABSL_RETURN_IF_ERROR(SyncFolder(file.path().parent_path()));
  ABSL_RETURN_IF_ERROR(WriteLogHeader(file, end));
  return file.Sync();
}

absl::Status DamagedLog(const File& file) {
  return absl::DataLossError(absl::StrCat(
      file.path().string(), " is damaged; remove it to start without the saved state"));
}

absl::Status NewerLog(const File& file, uint64_t format_version) {
  return Unimplemented(file.path().string(), " has format version ", format_version,
                       ", which is newer than this Quern's ", kLogFormatVersion);
}

std::filesystem::path DraftOfLog(const std::filesystem::path& path) {
  return path.string() + ".new";
}

absl::StatusOr<StateChange> ReadFormat1(const File& file, int64_t file_bytes) {
  if (file_bytes > INT32_MAX) return DamagedLog(file);
  ABSL_ASSIGN_OR_RETURN(const std::string content, file.Read(0, file_bytes));
  v1::StateFile envelope;
  v1::SavedVariables saved;
  if (!envelope.ParseFromString(content)) return DamagedLog(file);
  if (envelope.format_version() > kLogFormatVersion)
    return NewerLog(file, envelope.format_version());
  if (envelope.format_version() != 1 || envelope.checksum() != Checksum(envelope.variables()) ||
      !saved.ParseFromString(envelope.variables())) {
    return DamagedLog(file);
  }
  StateChange change;
  for (v1::SavedVariable& variable : *saved.mutable_variables()) {
    const VariableKey key{VariableKey::kAnyVersion, variable.value().name(),
                          variable.declaration()};
    absl::StatusOr<Tensor> value = FromProto(*variable.mutable_value());
    if (!value.ok()) return DamagedLog(file);
    change.values[key] = *std::move(value);
  }
  return change;
}

v1::StateRecord::Variable& AddVariable(v1::StateRecord& record, const VariableKey& key) {
  v1::StateRecord::Variable& variable = *record.add_variables();
  variable.set_model_version(key.version);
  variable.set_name(key.name);
  variable.set_declaration(key.declaration);
  return variable;
}

// Adds whatever of the earlier change the later one does not override.
void IncludeEarlier(const StateChange& earlier, StateChange& later) {
  later.values.insert(earlier.values.begin(), earlier.values.end());
  if (!later.versions) later.versions = earlier.versions;
}

}  // namespace

absl::StatusOr<std::string> StateLog::Contents::Read(const Extent& extent) const {
  ABSL_ASSIGN_OR_RETURN(std::string bytes, file->Read(extent.offset, extent.bytes));
  if (Checksum(bytes) != extent.checksum) return DamagedLog(*file);
  return bytes;
}

void StateLog::Contents::Apply(const v1::StateRecord& record, int64_t data_offset) {
  end = data_offset;
  for (const v1::StateRecord::Variable& variable : record.variables()) {
    const VariableKey key{variable.model_version(), variable.name(), variable.declaration()};
    if (variable.is_initial()) {
      extents.erase(key);
    } else {
      extents[key] = {end, variable.data_bytes(), variable.data_checksum()};
      end += variable.data_bytes();
    }
  }
  if (record.served_versions().empty()) return;
  versions = {{record.served_versions().begin(), record.served_versions().end()},
              {record.absent_versions().begin(), record.absent_versions().end()}};
}

absl::Status StateLog::Contents::ReadRecord(int64_t file_bytes) {
  const int64_t message_offset = end + kRecordHeaderBytes;
  if (message_offset > file_bytes) return DamagedLog(*file);
  ABSL_ASSIGN_OR_RETURN(const RecordHeader header, ReadRaw<RecordHeader>(*file, end));
  if (std::cmp_greater(header.message_bytes, file_bytes - message_offset)) return DamagedLog(*file);
  const auto message_bytes = static_cast<int64_t>(header.message_bytes);
  ABSL_ASSIGN_OR_RETURN(const std::string message,
                        Read({message_offset, message_bytes, header.checksum}));
  v1::StateRecord record;
  if (!record.ParseFromString(message)) return DamagedLog(*file);
  int64_t offset = message_offset + message_bytes;
  for (const v1::StateRecord::Variable& variable : record.variables()) {
    if (variable.is_initial()) continue;
    const int64_t bytes = variable.data_bytes();
    if (bytes < 0 || bytes > file_bytes - offset) return DamagedLog(*file);
    ABSL_RETURN_IF_ERROR(Read({offset, bytes, variable.data_checksum()}).status());
    offset += bytes;
  }
  Apply(record, message_offset + message_bytes);
  return absl::OkStatus();
}

absl::Status StateLog::Contents::AppendRecord(const v1::StateRecord& record,
                                              std::span<const std::string_view> data) {
  // Smaller values share one system call, and larger ones are not worth copying for that.
  constexpr size_t kMaxGatheredBytes = 64 << 10;
  const std::string message = record.SerializeAsString();
  std::string gathered =
      absl::StrCat(RawBytes(RecordHeader{message.size(), Checksum(message)}), message);
  const int64_t data_offset = end + std::ssize(gathered);
  int64_t offset = end;
  const auto write = [&](std::string_view part) {
    return file->Write(std::exchange(offset, offset + std::ssize(part)), part);
  };
  for (std::string_view bytes : data) {
    if (gathered.size() + bytes.size() <= kMaxGatheredBytes) {
      gathered += bytes;
      continue;
    }
    ABSL_RETURN_IF_ERROR(write(std::exchange(gathered, "")));
    ABSL_RETURN_IF_ERROR(write(bytes));
  }
  ABSL_RETURN_IF_ERROR(write(gathered));
  Apply(record, data_offset);
  return absl::OkStatus();
}

absl::Status StateLog::Contents::AppendChange(const StateChange& change) {
  v1::StateRecord record;
  std::vector<std::string_view> data;
  for (const auto& [key, value] : change.values) {
    v1::StateRecord::Variable& variable = AddVariable(record, key);
    variable.set_is_initial(!value);
    if (!value) continue;
    data.push_back(value->bytes());
    variable.set_data_bytes(std::ssize(data.back()));
    variable.set_data_checksum(Checksum(data.back()));
  }
  if (change.versions) {
    const auto& [served, absent] = *change.versions;
    record.mutable_served_versions()->Assign(served.begin(), served.end());
    record.mutable_absent_versions()->Assign(absent.begin(), absent.end());
  }
  return AppendRecord(record, data);
}

absl::StatusOr<std::shared_ptr<StateLog>> StateLog::Open(const std::filesystem::path& path,
                                                         JobQueue& syncer) {
  ABSL_RETURN_IF_ERROR(RemoveFile(DraftOfLog(path)));
  std::shared_ptr<StateLog> log(new StateLog(path, syncer));
  absl::StatusOr<File> file = File::Open(path, O_RDWR);
  if (absl::IsNotFound(file.status())) return log;
  ABSL_RETURN_IF_ERROR(file.status());
  ABSL_RETURN_IF_ERROR(log->Load(std::make_shared<const File>(*std::move(file))));
  return log;
}

absl::Status StateLog::Remove(const std::filesystem::path& path) {
  ABSL_RETURN_IF_ERROR(RemoveFile(DraftOfLog(path)));
  return RemoveFile(path);
}

StateLog::~StateLog() {
  if (const absl::Status synced = Sync(); !synced.ok()) LogError(synced.message());
}

absl::Status StateLog::Load(std::shared_ptr<const File> opened) {
  const absl::MutexLock lock(mutex_);
  contents_.file = std::move(opened);
  const File& file = *contents_.file;
  ABSL_ASSIGN_OR_RETURN(const int64_t file_bytes, file.Size());
  LogHeader header{};
  if (file_bytes >= kLogHeaderBytes) {
    ABSL_ASSIGN_OR_RETURN(header, ReadRaw<LogHeader>(file, 0));
  }
  if (header.magic != std::bit_cast<uint64_t>(kLogMagic)) {
    ABSL_ASSIGN_OR_RETURN(unwritten_, ReadFormat1(file, file_bytes));
    return absl::OkStatus();
  }
  if (header.checksum != header.ChecksumOfFields()) return DamagedLog(file);
  if (header.format_version > kLogFormatVersion) return NewerLog(file, header.format_version);

  contents_.end = kLogHeaderBytes;
  while (contents_.end < file_bytes) {
    const absl::Status read = contents_.ReadRecord(file_bytes);
    if (absl::IsDataLoss(read)) break;
    ABSL_RETURN_IF_ERROR(read);
  }
  if (contents_.end < header.synced_bytes) return DamagedLog(file);
  if (contents_.end < file_bytes) {
    LogInfo(absl::StrCat("dropped an unfinished write from ", path_.string()));
    ABSL_RETURN_IF_ERROR(file.Truncate(contents_.end));
  }
  appendable_ = true;
  return absl::OkStatus();
}

VersionHistory StateLog::versions() const {
  const absl::MutexLock lock(mutex_);
  return unwritten_.versions.value_or(contents_.versions);
}

std::set<VariableKey> StateLog::Keys() const {
  const absl::MutexLock lock(mutex_);
  std::set<VariableKey> keys;
  for (const auto& [key, extent] : contents_.extents) {
    if (!unwritten_.values.contains(key)) keys.insert(key);
  }
  for (const auto& [key, value] : unwritten_.values) {
    if (value) keys.insert(key);
  }
  return keys;
}

absl::StatusOr<std::optional<Tensor>> StateLog::Read(const VariableKey& key,
                                                     const TensorType& type) const {
  const absl::MutexLock lock(mutex_);
  // Kernels trust a value's size, whatever a file said.
  if (const auto found = unwritten_.values.find(key); found != unwritten_.values.end()) {
    const std::optional<Tensor>& value = found->second;
    if (value && value->type() != type)
      return absl::DataLossError(absl::StrCat(path_.string(), " is damaged"));
    return value;
  }
  const auto found = contents_.extents.find(key);
  if (found == contents_.extents.end()) return std::nullopt;
  if (found->second.bytes != type.bytes()) return DamagedLog(*contents_.file);
  ABSL_ASSIGN_OR_RETURN(std::string bytes, contents_.Read(found->second));
  return Tensor::FromBytes(type, std::move(bytes));
}

bool StateLog::HasRoomFor(const StateChange& change) const {
  // A rewrite waits for the disk, and these keep that to one in thousands of small changes.
  constexpr int64_t kSpareBytes = 1 << 20, kMaxCopies = 3;
  constexpr int64_t kBytesAroundValue = 64;
  int64_t current_bytes = 0, added_bytes = 0;
  for (const auto& [key, extent] : contents_.extents)
    current_bytes += extent.bytes + std::ssize(key.name) + kBytesAroundValue;
  for (const auto& [key, value] : change.values)
    added_bytes += value ? std::ssize(value->bytes()) : 0;
  return contents_.end + added_bytes <= kMaxCopies * current_bytes + kSpareBytes;
}

absl::Status StateLog::Rewrite(StateChange change) {
  ABSL_RETURN_IF_ERROR(CreateFolder(path_.parent_path()));
  ABSL_ASSIGN_OR_RETURN(File opened, File::Open(DraftOfLog(path_), O_RDWR | O_CREAT | O_TRUNC));
  const auto draft = std::make_shared<File>(std::move(opened));
  Contents fresh{.file = draft, .end = kLogHeaderBytes};
  if (!change.versions) change.versions = contents_.versions;
  const auto fill = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) -> absl::Status {
    for (const auto& [key, extent] : contents_.extents) {
      if (change.values.contains(key)) continue;
      ABSL_ASSIGN_OR_RETURN(const std::string bytes, contents_.Read(extent));
      v1::StateRecord record;
      v1::StateRecord::Variable& variable = AddVariable(record, key);
      variable.set_data_bytes(extent.bytes);
      variable.set_data_checksum(extent.checksum);
      const std::string_view data[] = {bytes};
      ABSL_RETURN_IF_ERROR(fresh.AppendRecord(record, data));
    }
    ABSL_RETURN_IF_ERROR(fresh.AppendChange(change));
    ABSL_RETURN_IF_ERROR(WriteLogHeader(*draft, fresh.end));
    // Otherwise a power cut could leave the name on an empty file.
    ABSL_RETURN_IF_ERROR(draft->Sync());
    return draft->MoveTo(path_);
  };
  if (absl::Status filled = fill(); !filled.ok()) {
    RemoveFile(draft->path()).IgnoreError();
    return filled;
  }
  contents_ = std::move(fresh);
  appendable_ = true;
  return absl::OkStatus();
}

absl::Status StateLog::Store(const StateChange& change) {
  // Appending to a file that someone has removed would succeed, and keep nothing.
  const bool in_place = contents_.file && contents_.file->IsAtItsPath();
  if (in_place && appendable_ && HasRoomFor(change)) {
    absl::Status appended = contents_.AppendChange(change);
    if (!appended.ok()) appendable_ = contents_.file->Truncate(contents_.end).ok();
    return appended;
  }
  if (std::error_code absent; !in_place && std::filesystem::exists(path_, absent)) {
    return absl::FailedPreconditionError(
        absl::StrCat(path_.string(), " was replaced while its model was loaded"));
  }
  return Rewrite(change);
}

absl::Status StateLog::Write(StateChange change) {
  const absl::MutexLock lock(mutex_);
  if (closed_) return absl::OkStatus();
  IncludeEarlier(unwritten_, change);
  ABSL_RETURN_IF_ERROR(Store(change));
  unwritten_ = {};
  unsynced_ = true;
  ScheduleSync(kSyncDelay);
  return absl::OkStatus();
}

void StateLog::WriteEventually(StateChange change) {
  {
    const absl::MutexLock lock(mutex_);
    IncludeEarlier(unwritten_, change);
    unwritten_ = std::move(change);
  }
  if (const absl::Status written = Write({}); !written.ok()) LogWarning(written.message());
}

void StateLog::ScheduleSync(absl::Duration delay) {
  if (std::exchange(sync_posted_, true)) return;
  syncer_.Post(absl::Now() + delay, [weak = weak_from_this()](const std::stop_token&) {
    // One that has gone was synced as it went.
    const std::shared_ptr<StateLog> self = weak.lock();
    const absl::Status synced = self ? self->Sync() : absl::OkStatus();
    if (synced.ok()) return;
    LogError(synced.message());
    const absl::MutexLock lock(self->mutex_);
    self->ScheduleSync(kDelayAfterFailedSync);
  });
}

absl::Status StateLog::Sync() {
  std::shared_ptr<const File> file;
  int64_t end = 0;
  {
    const absl::MutexLock lock(mutex_);
    sync_posted_ = false;
    if (closed_ || !unsynced_) return absl::OkStatus();
    if (!appendable_) {
      ABSL_RETURN_IF_ERROR(Store({}));
    }
    unsynced_ = false;
    file = contents_.file;
    end = contents_.end;
  }
  // Without the lock, so that requests do not wait for the disk.
  absl::Status synced = SyncUpTo(*file, end);
  if (synced.ok()) return synced;
  // After a failed sync, a second may succeed without the data. So it is all written again.
  const absl::MutexLock lock(mutex_);
  unsynced_ = true;
  appendable_ = false;
  return closed_ ? absl::OkStatus() : synced;
}

void StateLog::Close() {
  const absl::MutexLock lock(mutex_);
  closed_ = true;
}

}  // namespace quern
