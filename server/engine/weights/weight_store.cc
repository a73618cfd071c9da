#include "server/engine/weights/weight_store.h"

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "graph/ir/byte_key.h"
#include "server/engine/weights/digest.h"

namespace quern {
namespace {

std::string EntryKey(std::string_view recipe, const std::vector<std::string>& names) {
  return ByteKey().AddList(recipe).AddList(absl::StrJoin(names, "")).Take();
}

}  // namespace

struct WeightStore::Entry {
  Entry() = default;
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;
  ~Entry() {
    if (mapped) mapped->storage().PageOut();
  }

  ResidentWeights weights{};
  std::string key;
  // Of the constants that it is made from.
  std::vector<std::string> names;
  // Either memory of its own, or an original that is read where it is mapped.
  Allocation memory;
  std::optional<Tensor> mapped;
  Reservation mapped_reservation;
  // Empty unless the cache on disk takes it.
  std::string cache_key;
  size_t cached_bytes = 0;
  std::atomic<bool> is_saved = false;
};

std::string Packing::Recipe(const Problem& problem, const Candidate& algorithm,
                            std::span<const int64_t> input_offsets) {
  ByteKey key;
  key.AddList(algorithm.plugin_name()).AddList(algorithm.packing).Add(algorithm.packed_bytes);
  // The ABI asks a packing's name to cover the operator's settings. Where models share weights a
  // plugin's slip would give wrong answers, so the key covers them too.
  for (const Problem::Operation& operation : problem.operations) {
    if (std::ranges::none_of(operation.inputs, [&](uint32_t i) { return algorithm.Packs(i); }))
      continue;
    key.AddList(operation.op->name).AddAttributes(operation.attributes);
    for (uint32_t i : operation.inputs) {
      key.AddType(problem.tensors[i].data_type).Add(algorithm.Packs(i));
      if (algorithm.Packs(i)) key.AddLayout(problem.tensors[i].layout).Add(input_offsets[i]);
    }
  }
  return key.Take();
}

bool WeightStore::HasFormOf(const std::string& name) const {
  const absl::MutexLock lock(mutex_);
  return forms_.contains(name);
}

std::shared_ptr<WeightStore::Entry> WeightStore::Find(const std::string& key) const {
  const absl::MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : found->second.lock();
}

std::shared_ptr<WeightStore::Entry> WeightStore::Add(std::unique_ptr<Entry> made) {
  const absl::MutexLock lock(mutex_);
  std::weak_ptr<Entry>& slot = entries_[made->key];
  if (std::shared_ptr<Entry> raced = slot.lock()) return raced;
  for (const std::string& name : made->names) ++forms_[name];
  std::shared_ptr<Entry> entry(made.release(), [this](Entry* last) {
    Remove(*last);
    delete last;
  });
  slot = entry;
  return entry;
}

void WeightStore::Remove(const Entry& entry) {
  const absl::MutexLock lock(mutex_);
  // Another may have taken its place already.
  if (const auto found = entries_.find(entry.key);
      found != entries_.end() && found->second.expired())
    entries_.erase(found);
  for (const std::string& name : entry.names) {
    if (--forms_[name] == 0) forms_.erase(name);
  }
}

std::string WeightLease::NameOf(const Device& device, const Tensor& constant,
                                Priority priority) const {
  if (scope_ == Scope::kShared)
    return device.name() + ContentDigest(constant, store_.cpu_, priority);
  return ByteKey().Add(this, &device, &constant.storage()).Take();
}

std::vector<std::string> WeightLease::NamesOf(const Device& device, const Packing& packing,
                                              Priority priority) const {
  std::vector<std::string> names;
  names.reserve(packing.sources.size());
  for (const Packing::Source& source : packing.sources)
    names.push_back(NameOf(device, source.constant, priority));
  return names;
}

absl::StatusOr<std::shared_ptr<WeightLease::Entry>> WeightLease::FindOrMake(
    std::string_view recipe, std::vector<std::string> names, Make make) {
  std::string key = EntryKey(recipe, names);
  if (std::shared_ptr<Entry> found = store_.Find(key)) return found;
  // No lock is held meanwhile: a request must not wait for packing of a lower priority.
  auto entry = std::make_unique<Entry>();
  entry->key = std::move(key);
  entry->names = std::move(names);
  ABSL_RETURN_IF_ERROR(make(*entry));
  return store_.Add(std::move(entry));
}

SharedWeights WeightLease::Keep(std::shared_ptr<Entry> entry, std::vector<Tensor> constants) {
  if (scope_ == Scope::kShared) constants.clear();
  const absl::MutexLock lock(mutex_);
  std::shared_ptr<Hold>& hold = holds_[entry.get()];
  if (!hold) hold = std::make_shared<Hold>(std::move(entry), std::move(constants));
  return {hold, &hold->entry->weights};
}

absl::StatusOr<std::shared_ptr<WeightLease::Entry>> WeightLease::Unpacked(Device& device,
                                                                          const Tensor& constant,
                                                                          Priority priority) {
  const std::string_view bytes = constant.bytes();
  return FindOrMake("", {NameOf(device, constant, priority)}, [&](Entry& entry) -> absl::Status {
    if (device.side() == Side::kHost) {
      ABSL_ASSIGN_OR_RETURN(entry.mapped_reservation,
                            device.memory().Reserve(std::ssize(bytes), "weights"));
      entry.mapped.emplace(constant).storage().PageIn();
      entry.weights.data = reinterpret_cast<std::byte*>(const_cast<char*>(bytes.data()));
      return absl::OkStatus();
    }
    ABSL_ASSIGN_OR_RETURN(entry.memory, device.memory().Allocate(std::ssize(bytes), "weights"));
    entry.weights.data = entry.memory.get();
    ABSL_RETURN_IF_ERROR(device.WithTurn(priority, [&](Turn& turn) {
      return turn.Upload(entry.weights.data, std::ssize(bytes), bytes.data());
    }));
    constant.storage().PageOut();
    return absl::OkStatus();
  });
}

absl::StatusOr<SharedWeights> WeightLease::Plain(Device& device, const Tensor& constant,
                                                 Priority priority) {
  if (device.side() == Side::kHost && !constant.storage().is_on_disk()) return nullptr;
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Entry> entry, Unpacked(device, constant, priority));
  return Keep(std::move(entry), {constant});
}

absl::Status WeightLease::Pack(Device& device, const Packing& packing, const Kernel& kernel,
                               size_t operand_count, Priority priority, Entry& entry) {
  const int64_t bytes = packing.algorithm.packed_bytes;
  ABSL_ASSIGN_OR_RETURN(entry.memory, device.memory().Allocate(bytes, "packed weights"));
  entry.weights.data = entry.memory.get();
  if (scope_ == Scope::kShared && device.side() == Side::kHost && store_.cache_.Takes(bytes) &&
      (packing.algorithm.flags & QUERN_CANDIDATE_PORTABLE_PACKING) != 0) {
    entry.cache_key = ByteKey().AddList(device.Environment()).AddList(entry.key).Take();
    entry.cached_bytes = bytes;
    entry.is_saved = store_.cache_.Read(entry.cache_key, {entry.weights.data, entry.cached_bytes},
                                        store_.cpu_, priority);
    if (entry.is_saved) return absl::OkStatus();
  }
  std::vector<void*> tensors(operand_count);
  std::vector<std::shared_ptr<Entry>> uploads;
  for (const auto& [input, constant, offset_bytes] : packing.sources) {
    void* base = const_cast<char*>(constant.bytes().data());
    if (device.side() == Side::kAccelerator) {
      ABSL_ASSIGN_OR_RETURN(uploads.emplace_back(), Unpacked(device, constant, priority));
      base = uploads.back()->weights.data;
    }
    tensors[input] = static_cast<std::byte*>(base) + offset_bytes;
  }
  ABSL_RETURN_IF_ERROR(device.WithTurn(priority, [&](Turn& turn) -> absl::Status {
    // What packing leaves unwritten must not carry the heap's past contents to the disk.
    ABSL_RETURN_IF_ERROR(
        turn.Fill(entry.weights.data, static_cast<int64_t>(entry.cached_bytes), 0));
    return kernel.Pack(turn.Call(tensors.data(), entry.weights.data, nullptr, nullptr));
  }));
  for (size_t i = 0; i < entry.names.size(); ++i) {
    // A tied embedding is read in place too.
    if (!store_.Find(EntryKey("", {entry.names[i]})))
      packing.sources[i].constant.storage().PageOut();
  }
  return absl::OkStatus();
}

absl::StatusOr<SharedWeights> WeightLease::Packed(Device& device, const Packing& packing,
                                                  const Kernel& kernel, size_t operand_count,
                                                  Priority priority) {
  ABSL_ASSIGN_OR_RETURN(
      std::shared_ptr<Entry> entry,
      FindOrMake(packing.recipe, NamesOf(device, packing, priority), [&](Entry& made) {
        return Pack(device, packing, kernel, operand_count, priority, made);
      }));
  std::vector<Tensor> constants;
  constants.reserve(packing.sources.size());
  for (const Packing::Source& source : packing.sources) constants.push_back(source.constant);
  return Keep(std::move(entry), std::move(constants));
}

bool WeightLease::IsPacked(const Device& device, const Packing& packing, Priority priority) const {
  return store_.Find(EntryKey(packing.recipe, NamesOf(device, packing, priority))) != nullptr;
}

bool WeightLease::IsResident(const Device& device, const Tensor& constant,
                             Priority priority) const {
  return store_.HasFormOf(NameOf(device, constant, priority));
}

void WeightLease::Drop(bool only_superseded) {
  // They are freed outside the lock, since an accelerator may make that wait.
  std::vector<std::shared_ptr<Hold>> dropped;
  const absl::MutexLock lock(mutex_);
  absl::flat_hash_set<std::string_view> in_use;
  for (const auto& [entry, hold] : holds_) {
    if (hold.use_count() > 1) in_use.insert(entry->names.begin(), entry->names.end());
  }
  const auto is_in_use = [&](const std::string& name) { return in_use.contains(name); };
  for (const auto& [entry, hold] : holds_) {
    if (hold.use_count() == 1 && (!only_superseded || std::ranges::all_of(entry->names, is_in_use)))
      dropped.push_back(hold);
  }
  for (const std::shared_ptr<Hold>& hold : dropped) holds_.erase(hold->entry.get());
}

void WeightLease::DropUnused() { Drop(/*only_superseded=*/false); }
void WeightLease::DropSuperseded() { Drop(/*only_superseded=*/true); }

std::vector<std::shared_ptr<WeightLease::Entry>> WeightLease::Entries() const {
  const absl::MutexLock lock(mutex_);
  std::vector<std::shared_ptr<Entry>> entries;
  entries.reserve(holds_.size());
  for (const auto& [entry, hold] : holds_) entries.push_back(hold->entry);
  return entries;
}

void WeightLease::Save() {
  bool wrote = false;
  for (const std::shared_ptr<Entry>& entry : Entries()) {
    if (entry->cache_key.empty() || entry->is_saved.exchange(true)) continue;
    store_.cache_.Write(entry->cache_key, {entry->weights.data, entry->cached_bytes});
    wrote = true;
  }
  if (wrote) store_.cache_.Trim();
}

void WeightLease::Unsave() {
  for (const std::shared_ptr<Entry>& entry : Entries()) {
    if (entry->is_saved.exchange(false)) store_.cache_.Remove(entry->cache_key);
  }
}

}  // namespace quern
