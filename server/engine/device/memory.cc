#include "server/engine/device/memory.h"

#include <sys/mman.h>

#include <cmath>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "graph/ir/errors.h"

namespace quern {
namespace {

constexpr int64_t kCacheLineBytes = 64;
constexpr int64_t kPageBytes = 64 << 10;  // The largest that Linux uses for ordinary pages.
constexpr int64_t kHugePageBytes = 2 << 20;
// Mapped blocks go straight back to the system, instead of leaving holes in the heap.
constexpr int64_t kMappedBytes = 256 << 10;

int64_t RoundUp(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// Aligned so that huge pages can back it, which spares streamed weights most of their TLB misses.
std::byte* Map(int64_t bytes) {
  const int64_t size = RoundUp(bytes, kPageBytes);
  void* mapping = mmap(nullptr, size + kHugePageBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const int64_t lead = -reinterpret_cast<intptr_t>(mapping) & (kHugePageBytes - 1);
  std::byte* memory = static_cast<std::byte*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(memory + size, kHugePageBytes - lead);
  madvise(memory, size, MADV_HUGEPAGE);
  return memory;
}

}  // namespace

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  const int power = std::min(4, std::ilogb(static_cast<double>(bytes)) / 10);
  return absl::StrFormat("%.1f %ciB", std::ldexp(bytes, -10 * power), " KMGT"[power]);
}

absl::StatusOr<int64_t> ParseBytes(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  std::string_view number = absl::StripSuffix(absl::StripSuffix(lower, "b"), "i");
  const size_t power = number.empty() ? 0 : std::string_view("kmgt").find(number.back()) + 1;
  if (power > 0) number.remove_suffix(1);
  double value = 0;
  if (absl::SimpleAtod(number, &value)) {
    value = std::ldexp(value, 10 * static_cast<int>(power));
    if (value >= 0 && value < 0x1p60) return static_cast<int64_t>(value);
  }
  return InvalidArgument("expected a size such as 4096 or 512MiB, got '", text, "'");
}

void MemoryBudget::Free::operator()(std::byte* memory) const {
  if (bytes >= kMappedBytes) {
    munmap(memory, RoundUp(bytes, kPageBytes));
  } else {
    std::free(memory);
  }
}

absl::Status MemoryBudget::Refusal(int64_t bytes, std::string_view purpose) const {
  return absl::ResourceExhaustedError(
      absl::StrCat("no memory for ", purpose, ": it needs ", FormatBytes(bytes), ", and ",
                   FormatBytes(used_), " of the limit of ", FormatBytes(limit_), " is in use"));
}

absl::StatusOr<Reservation> MemoryBudget::Reserve(int64_t bytes, std::string_view purpose) {
  int64_t used = used_;
  do {
    if (bytes < 0 || bytes > limit_ - used) return Refusal(bytes, purpose);
  } while (!used_.compare_exchange_weak(used, used + bytes));
  return Reservation(this, {bytes});
}

absl::StatusOr<Allocation> MemoryBudget::Allocate(int64_t bytes, std::string_view purpose) {
  ABSL_ASSIGN_OR_RETURN(Reservation reservation, Reserve(bytes, purpose));
  void* memory = bytes >= kMappedBytes
                     ? Map(bytes)
                     : std::aligned_alloc(kCacheLineBytes, RoundUp(bytes + 1, kCacheLineBytes));
  if (memory == nullptr) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the system refused ", FormatBytes(bytes), " for ", purpose));
  }
  return Allocation(static_cast<std::byte*>(memory), Free{bytes, std::move(reservation)});
}

}  // namespace quern
