#include "server/engine/packed_weights.h"

#include <vector>

namespace quern {
namespace {

const char* ConstantData(const Schedule& schedule, const Schedule::Operand& operand) {
  return schedule.buffers[operand.buffer].constant->bytes().data() + operand.offset_bytes;
}

// An address identifies a constant, since each entry keeps its sources alive.
std::string Key(const Schedule& schedule, const Schedule::Step& step, const Candidate& algorithm) {
  std::string key =
      absl::StrCat(algorithm.plugin_name(), "/", algorithm.packing, "/", algorithm.packed_bytes);
  for (size_t i = 0; i < step.problem.input_count; ++i) {
    if (!algorithm.Packs(i)) continue;
    const Layout& layout = step.problem.tensors[i].layout;
    absl::StrAppend(&key, "/", absl::Hex(ConstantData(schedule, step.operands[i])),
                    ToString(layout.shape()), ToString(layout.strides()));
  }
  return key;
}

struct Entry {
  Allocation packed;
  std::vector<Tensor> sources;
};

}  // namespace

std::shared_ptr<const Allocation> PackedWeights::Find(const std::string& key) const {
  const absl::MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : found->second.lock();
}

bool PackedWeights::Has(const Schedule& schedule, const Schedule::Step& step,
                        const Candidate& algorithm) const {
  return algorithm.packed_bytes > 0 && Find(Key(schedule, step, algorithm)) != nullptr;
}

bool PackedWeights::empty() const {
  const absl::MutexLock lock(mutex_);
  return entries_.empty();
}

absl::StatusOr<std::shared_ptr<const Allocation>> PackedWeights::FindOrPack(
    Device& device, Priority priority, const Schedule& schedule, const Schedule::Step& step,
    const Candidate& algorithm, const Kernel& kernel) {
  if (algorithm.packed_bytes == 0) return nullptr;
  const std::string key = Key(schedule, step, algorithm);
  if (std::shared_ptr<const Allocation> found = Find(key)) return found;

  // No lock is held meanwhile: a request must not wait for packing of a lower priority.
  const auto entry = std::make_shared<Entry>();
  ABSL_ASSIGN_OR_RETURN(entry->packed,
                        device.memory().Allocate(algorithm.packed_bytes, "packed weights"));
  std::vector<void*> tensors(step.operands.size());
  for (size_t i = 0; i < step.problem.input_count; ++i) {
    if (!algorithm.Packs(i)) continue;
    tensors[i] = const_cast<char*>(ConstantData(schedule, step.operands[i]));
    entry->sources.push_back(*schedule.buffers[step.operands[i].buffer].constant);
  }
  {
    Device::Turn turn(device, priority);
    ABSL_RETURN_IF_ERROR(kernel.Pack(turn.Call(tensors.data(), entry->packed.get(), nullptr)));
  }

  const absl::MutexLock lock(mutex_);
  if (entries_.size() >= sweep_at_) {
    absl::erase_if(entries_, [](const auto& item) { return item.second.expired(); });
    sweep_at_ = 2 * entries_.size() + 1;
  }
  std::weak_ptr<const Allocation>& slot = entries_[key];
  if (std::shared_ptr<const Allocation> raced = slot.lock()) return raced;
  std::shared_ptr<const Allocation> packed(entry, &entry->packed);
  slot = packed;
  return packed;
}

}  // namespace quern
