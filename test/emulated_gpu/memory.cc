#include "test/emulated_gpu/memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "test/emulated_gpu/controls.h"

namespace quern::emulation {
namespace {

size_t Page() { return sysconf(_SC_PAGESIZE); }
size_t WholePages(size_t bytes) { return (bytes + Page() - 1) / Page() * Page(); }

}  // namespace

void Memory::SetOpen(Allocations::value_type& allocation, bool open) {
  if (std::exchange(allocation.second.open, open) == open) return;
  mprotect(allocation.first, WholePages(allocation.second.bytes),
           open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

void* Memory::Allocate(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (std::cmp_greater(used_bytes_ + bytes, Setting("QUERN_EMULATED_BYTES", 1 << 30)))
    return nullptr;
  used_bytes_ += bytes;
  // With a page on each side that is never opened.
  void* mapping =
      mmap(nullptr, WholePages(bytes) + 2 * Page(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char* memory = static_cast<char*>(mapping) + Page();
  auto& allocation = *allocations_.emplace(memory, bytes).first;
  SetOpen(allocation, true);
  std::memset(memory, 0xFF, bytes);
  SetOpen(allocation, false);
  ASAN_POISON_MEMORY_REGION(memory + bytes, WholePages(bytes) - bytes);
  return memory;
}

void Memory::Free(void* memory) {
  const std::scoped_lock lock(mutex_);
  const auto freed = allocations_.extract(static_cast<char*>(memory));
  Require(!freed.empty(), "freed what this GPU did not allocate");
  const size_t bytes = freed.mapped().bytes;
  used_bytes_ -= bytes;
  ASAN_UNPOISON_MEMORY_REGION(memory, WholePages(bytes));
  munmap(freed.key() - Page(), WholePages(bytes) + 2 * Page());
}

Memory::Access::~Access() {
  for (auto& allocation : memory_.allocations_) SetOpen(allocation, false);
}

void Memory::Access::OpenAll() {
  for (auto& allocation : memory_.allocations_) SetOpen(allocation, true);
}

std::vector<std::span<char>> Memory::Access::All() const {
  std::vector<std::span<char>> all;
  all.reserve(memory_.allocations_.size());
  for (const auto& [start, allocation] : memory_.allocations_)
    all.emplace_back(start, allocation.bytes);
  return all;
}

void Memory::Access::Open(const void* begin, size_t bytes) {
  const char* first = static_cast<const char*>(begin);
  constexpr const char* kOutside = "a copy or a fill reaches outside this GPU's allocations";
  const auto after = memory_.allocations_.upper_bound(first);
  Require(after != memory_.allocations_.begin(), kOutside);
  const auto found = std::prev(after);
  Require(first + bytes <= found->first + found->second.bytes, kOutside);
  SetOpen(*found, true);
}

}  // namespace quern::emulation
