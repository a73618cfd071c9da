#include "test/conformance/guarded_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

namespace quern::conformance {

absl::StatusOr<std::unique_ptr<GuardedBuffer>> GuardedBuffer::Create(Device& device, int64_t bytes,
                                                                     int64_t alignment,
                                                                     Guard guard) {
  std::unique_ptr<GuardedBuffer> buffer(new GuardedBuffer(device, bytes));
  if (device.side() == Side::kHost) {
    buffer->MapPages(alignment, guard);
  } else {
    ABSL_RETURN_IF_ERROR(buffer->Allocate(alignment, guard));
  }
  ABSL_RETURN_IF_ERROR(buffer->Poison());
  return buffer;
}

void GuardedBuffer::MapPages(int64_t alignment, Guard guard) {
  const int64_t page = sysconf(_SC_PAGESIZE), body = (bytes_ + page - 1) / page * page;
  auto* mapping = static_cast<std::byte*>(
      mmap(nullptr, body + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(mapping + page, body, PROT_READ | PROT_WRITE);
  const int64_t offset = guard == Guard::kStart ? 0 : (body - bytes_) / alignment * alignment;
  memory_ = {mapping + page + offset, [=](std::byte*) { munmap(mapping, body + 2 * page); }};
}

absl::Status GuardedBuffer::Allocate(int64_t alignment, Guard guard) {
  constexpr int64_t kMarginBytes = 256;
  // No better aligned than was promised.
  lead_bytes_ =
      guard == Guard::kEnd ? kMarginBytes + alignment : alignment % Problem::kFullAlignment;
  trail_bytes_ = guard == Guard::kEnd ? 0 : kMarginBytes;
  ABSL_ASSIGN_OR_RETURN(memory_,
                        device_.memory().Allocate(lead_bytes_ + bytes_ + trail_bytes_, "a test"));
  return absl::OkStatus();
}

absl::Status GuardedBuffer::Write(const std::string& content) const {
  const std::string whole =
      std::string(lead_bytes_, kPoison) + content + std::string(trail_bytes_, kPoison);
  return device_.WithTurn(Priority::kRequest, [&](Turn& turn) {
    return turn.Upload(memory_.get(), std::ssize(whole), whole.data());
  });
}

absl::StatusOr<std::string> GuardedBuffer::Read() const {
  std::string whole(lead_bytes_ + bytes_ + trail_bytes_, 0);
  ABSL_RETURN_IF_ERROR(device_.WithTurn(Priority::kRequest, [&](Turn& turn) {
    return turn.Download(memory_.get(), std::ssize(whole), whole.data());
  }));
  const std::string margins = whole.substr(0, lead_bytes_) + whole.substr(lead_bytes_ + bytes_);
  if (margins.find_first_not_of(kPoison) != std::string::npos)
    return absl::InternalError("wrote outside its memory");
  return whole.substr(lead_bytes_, bytes_);
}

}  // namespace quern::conformance
