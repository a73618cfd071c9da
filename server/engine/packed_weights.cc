#include "server/engine/packed_weights.h"

#include <vector>

namespace quern {
namespace {

const Tensor& ConstantOf(const Schedule& schedule, const Schedule::Operand& operand) {
  return *schedule.buffers[operand.buffer].constant;
}

// An address identifies a constant, since each entry keeps its sources alive.
std::string Key(const Schedule& schedule, const Schedule::Step& step, const Candidate& algorithm) {
  std::string key = absl::StrCat(step.side, "/", algorithm.plugin_name(), "/", algorithm.packing,
                                 "/", algorithm.packed_bytes);
  for (size_t i = 0; i < step.problem.input_count; ++i) {
    if (!algorithm.Packs(i)) continue;
    const Schedule::Operand& operand = step.operands[i];
    const Layout& layout = step.problem.tensors[i].layout;
    absl::StrAppend(&key, "/",
                    absl::Hex(ConstantOf(schedule, operand).bytes().data() + operand.offset_bytes),
                    ToString(layout.shape()), ToString(layout.strides()));
  }
  return key;
}

struct Entry {
  Allocation memory;
  std::vector<Tensor> sources;
};

}  // namespace

PackedWeights::Shared PackedWeights::Find(const std::string& key) const {
  const absl::MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : found->second.lock();
}

PackedWeights::Shared PackedWeights::Keep(const std::string& key, Allocation memory,
                                          std::vector<Tensor> sources) {
  const auto entry = std::make_shared<Entry>(std::move(memory), std::move(sources));
  const absl::MutexLock lock(mutex_);
  if (entries_.size() >= sweep_at_) {
    absl::erase_if(entries_, [](const auto& item) { return item.second.expired(); });
    sweep_at_ = 2 * entries_.size() + 1;
  }
  std::weak_ptr<const Allocation>& slot = entries_[key];
  if (Shared raced = slot.lock()) return raced;
  Shared kept(entry, &entry->memory);
  slot = kept;
  return kept;
}

bool PackedWeights::Has(const Schedule& schedule, const Schedule::Step& step,
                        const Candidate& algorithm) const {
  return algorithm.packed_bytes > 0 && Find(Key(schedule, step, algorithm)) != nullptr;
}

bool PackedWeights::empty() const {
  const absl::MutexLock lock(mutex_);
  return entries_.empty();
}

absl::StatusOr<PackedWeights::Shared> PackedWeights::FindOrUpload(Device& device, Priority priority,
                                                                  const Tensor& constant) {
  const std::string_view bytes = constant.bytes();
  const void* address = bytes.data();
  const std::string key = absl::StrCat("uploaded/", absl::Hex(address));
  if (Shared found = Find(key)) return found;
  ABSL_ASSIGN_OR_RETURN(Allocation memory, device.memory().Allocate(std::ssize(bytes), "weights"));
  ABSL_RETURN_IF_ERROR(device.WithTurn(priority, [&](Turn& turn) {
    return turn.Upload(memory.get(), std::ssize(bytes), bytes.data());
  }));
  constant.PageOut();
  return Keep(key, std::move(memory), {constant});
}

absl::StatusOr<PackedWeights::Shared> PackedWeights::FindOrPack(Device& device, Priority priority,
                                                                const Schedule& schedule,
                                                                const Schedule::Step& step,
                                                                const Candidate& algorithm,
                                                                const Kernel& kernel) {
  if (algorithm.packed_bytes == 0) return nullptr;
  const std::string key = Key(schedule, step, algorithm);
  if (Shared found = Find(key)) return found;

  // No lock is held meanwhile: a request must not wait for packing of a lower priority.
  ABSL_ASSIGN_OR_RETURN(Allocation packed,
                        device.memory().Allocate(algorithm.packed_bytes, "packed weights"));
  std::vector<void*> tensors(step.operands.size());
  std::vector<Tensor> sources;
  std::vector<Shared> uploads;
  for (size_t i = 0; i < step.problem.input_count; ++i) {
    if (!algorithm.Packs(i)) continue;
    const Tensor& source = sources.emplace_back(ConstantOf(schedule, step.operands[i]));
    void* base = const_cast<char*>(source.bytes().data());
    if (device.side() == Side::kAccelerator) {
      ABSL_ASSIGN_OR_RETURN(uploads.emplace_back(), FindOrUpload(device, priority, source));
      base = uploads.back()->get();
    }
    tensors[i] = static_cast<std::byte*>(base) + step.operands[i].offset_bytes;
  }
  ABSL_RETURN_IF_ERROR(device.WithTurn(priority, [&](Turn& turn) {
    return kernel.Pack(turn.Call(tensors.data(), packed.get(), nullptr, nullptr));
  }));
  for (const Tensor& source : sources) source.PageOut();
  return Keep(key, std::move(packed), std::move(sources));
}

}  // namespace quern
