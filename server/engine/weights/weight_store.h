#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "graph/ir/tensor.h"
#include "server/engine/device/cpu.h"
#include "server/engine/weights/packed_weight_cache.h"

namespace quern {

// Weights as a kernel reads them, in a device's memory and counted against its budget.
struct ResidentWeights {
  std::byte* data;
};
using SharedWeights = std::shared_ptr<const ResidentWeights>;

// How an algorithm packs some of one step's constants.
struct Packing {
  struct Source {
    // Its place among the problem's inputs.
    size_t input;
    Tensor constant;
    int64_t offset_bytes;
  };

  // All that the result depends on besides the constants' bytes.
  static std::string Recipe(const Problem& problem, const Candidate& algorithm,
                            std::span<const int64_t> input_offsets);

  const Candidate& algorithm;
  const std::string& recipe;
  std::vector<Source> sources;
};

// The resident weights of all models, by device, recipe and content, so that equal ones exist once.
// They live as long as a WeightLease holds them. Thread-safe.
class WeightStore {
 public:
  WeightStore(Cpu& cpu, PackedWeightCache cache) : cpu_(cpu), cache_(std::move(cache)) {}

 private:
  friend class WeightLease;
  struct Entry;

  bool HasFormOf(const std::string& name) const;
  std::shared_ptr<Entry> Find(const std::string& key) const;
  // Returns the one that is kept, which another thread may have made meanwhile.
  std::shared_ptr<Entry> Add(std::unique_ptr<Entry> made);
  void Remove(const Entry& entry);

  Cpu& cpu_;
  const PackedWeightCache cache_;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<Entry>> entries_ ABSL_GUARDED_BY(mutex_);
  // By device and content, how many entries are made from a constant.
  absl::flat_hash_map<std::string, int> forms_ ABSL_GUARDED_BY(mutex_);
};

// One model's hold on the store. What its plans have used stays resident when they are gone.
// Thread-safe.
class WeightLease {
 public:
  // For work that runs once. It knows constants by their address, and so shares nothing.
  enum class Scope { kShared, kPrivate };

  WeightLease(WeightStore& store, Scope scope) : store_(store), scope_(scope) {}

  absl::StatusOr<SharedWeights> Packed(Device& device, const Packing& packing, const Kernel& kernel,
                                       size_t operand_count, Priority priority);
  bool IsPacked(const Device& device, const Packing& packing, Priority priority) const;
  // Whether the device has this constant in some form, for this model or another.
  bool IsResident(const Device& device, const Tensor& constant, Priority priority) const;
  // For a kernel that reads the constant as it is. Null if it lies in the device's memory anyway.
  absl::StatusOr<SharedWeights> Plain(Device& device, const Tensor& constant, Priority priority);

  // Lets go of those that no plan uses.
  void DropUnused();
  // The same, but only where a plan uses the same constants in another form.
  void DropSuperseded();
  // These two concern the cache on disk.
  void Save();
  void Unsave();

 private:
  using Entry = WeightStore::Entry;
  using Make = absl::FunctionRef<absl::Status(Entry&)>;
  // Plans share this, so it tells whether one of this model's uses the entry.
  struct Hold {
    std::shared_ptr<Entry> entry;
    // Only for a private lease, whose keys must not outlive what they are the addresses of.
    std::vector<Tensor> constants;
  };

  std::string NameOf(const Device& device, const Tensor& constant, Priority priority) const;
  std::vector<std::string> NamesOf(const Device& device, const Packing& packing,
                                   Priority priority) const;
  absl::StatusOr<std::shared_ptr<Entry>> FindOrMake(std::string_view recipe,
                                                    std::vector<std::string> names, Make make);
  absl::StatusOr<std::shared_ptr<Entry>> Unpacked(Device& device, const Tensor& constant,
                                                  Priority priority);
  absl::Status Pack(Device& device, const Packing& packing, const Kernel& kernel,
                    size_t operand_count, Priority priority, Entry& entry);
  SharedWeights Keep(std::shared_ptr<Entry> entry, std::vector<Tensor> constants);
  std::vector<std::shared_ptr<Entry>> Entries() const;
  void Drop(bool only_superseded);

  WeightStore& store_;
  const Scope scope_;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<const Entry*, std::shared_ptr<Hold>> holds_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern
