#include "server/engine/growing_tensor.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"

namespace quern {

// A large block is a mapping, which the system lengthens without touching its pages. A process may
// have only so many mappings, so a small one lies on the heap, and may move when it doubles. So
// may one on an accelerator.
class GrowingTensor::Block {
 public:
  explicit Block(Accelerator* own) : accelerator(own) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() {
    if (accelerator != nullptr) return;
    IsMapped(capacity) ? static_cast<void>(munmap(memory, capacity)) : std::free(memory);
  }

  absl::Status MakeRoom(int64_t bytes, MemoryBudget& budget, std::string_view name) {
    if (memory != nullptr && bytes <= capacity) return absl::OkStatus();
    if (accelerator != nullptr) return MoveOnAccelerator(2 * bytes + kStepBytes, name);
    const int64_t wanted =
        IsMapped(2 * bytes)
            ? std::max((bytes + bytes / 8) / kStepBytes + 1, kMappedBytes / kStepBytes) * kStepBytes
            : 2 * bytes + 1;
    ABSL_ASSIGN_OR_RETURN(Reservation more,
                          budget.Reserve(wanted - capacity, absl::StrCat("tensor '", name, "'")));
    void* const larger = Resized(wanted);
    if (larger == nullptr || larger == MAP_FAILED) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the system refused ", FormatBytes(wanted), " for tensor '", name, "'"));
    }
    memory = static_cast<char*>(larger);
    capacity = wanted;
    reservations_.push_back(std::move(more));
    return absl::OkStatus();
  }

  absl::Status Fill(const Prefix& prefix) const {
    if (accelerator == nullptr || prefix.bytes.empty()) {
      std::ranges::copy(prefix.bytes, memory);
      return absl::OkStatus();
    }
    return accelerator->WithStream([&](Stream& stream) {
      const int64_t bytes = std::ssize(prefix.bytes);
      return prefix.tensor != nullptr
                 ? stream.Copy(allocation_.get(), bytes, prefix.bytes.data())
                 : stream.Upload(allocation_.get(), bytes, prefix.bytes.data());
    });
  }

  Accelerator* const accelerator;
  char* memory = nullptr;
  int64_t capacity = 0;
  // Of the tensors that lie in it.
  absl::Mutex mutex;
  std::multiset<int64_t> lengths ABSL_GUARDED_BY(mutex);

 private:
  static constexpr int64_t kMappedBytes = 128 << 10, kStepBytes = 64 << 10;

  static bool IsMapped(int64_t bytes) { return bytes >= kMappedBytes; }

  absl::Status MoveOnAccelerator(int64_t bytes, std::string_view name) {
    ABSL_ASSIGN_OR_RETURN(Allocation larger, accelerator->memory().Allocate(
                                                 bytes, absl::StrCat("tensor '", name, "'")));
    if (memory != nullptr) {
      ABSL_RETURN_IF_ERROR(accelerator->WithStream(
          [&](Stream& stream) { return stream.Copy(larger.get(), capacity, memory); }));
    }
    allocation_ = std::move(larger);
    memory = reinterpret_cast<char*>(allocation_.get());
    capacity = bytes;
    return absl::OkStatus();
  }

  void* Resized(int64_t bytes) const {
    if (IsMapped(capacity)) return mremap(memory, capacity, bytes, MREMAP_MAYMOVE);
    if (!IsMapped(bytes)) return std::realloc(memory, bytes);
    void* mapping =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return mapping;
    std::copy_n(memory, capacity, static_cast<char*>(mapping));
    std::free(memory);
    return mapping;
  }

  std::vector<Reservation> reservations_;
  Allocation allocation_;
};

GrowingTensor::GrowingTensor(std::shared_ptr<Block> block, int64_t axis, int64_t bytes)
    : block_(std::move(block)), axis_(axis), bytes_(bytes) {
  const absl::MutexLock lock(block_->mutex);
  block_->lengths.insert(bytes_);
}

GrowingTensor::~GrowingTensor() {
  const absl::MutexLock lock(block_->mutex);
  block_->lengths.erase(block_->lengths.find(bytes_));
}

bool GrowingTensor::IsLongest() const {
  const absl::MutexLock lock(block_->mutex);
  return *block_->lengths.rbegin() == bytes_;
}

char* GrowingTensor::address() const { return block_->memory; }
Accelerator* GrowingTensor::accelerator() const { return block_->accelerator; }
int64_t GrowingTensor::capacity_bytes() const { return block_->capacity; }

absl::StatusOr<std::shared_ptr<const GrowingTensor>> GrowingTensor::Extend(
    Prefix prefix, int64_t axis, int64_t bytes, MemoryBudget& memory, std::string_view name,
    Accelerator* accelerator) {
  const bool is_in_place = prefix.tensor != nullptr && prefix.tensor->IsLongest();
  std::shared_ptr<Block> block =
      is_in_place ? prefix.tensor->block_ : std::make_shared<Block>(accelerator);
  ABSL_RETURN_IF_ERROR(block->MakeRoom(bytes, memory, name));
  ABSL_RETURN_IF_ERROR(is_in_place ? absl::OkStatus() : block->Fill(prefix));
  return std::shared_ptr<const GrowingTensor>(new GrowingTensor(std::move(block), axis, bytes));
}

}  // namespace quern
