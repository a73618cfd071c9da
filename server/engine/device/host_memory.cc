#include "server/engine/device/host_memory.h"

#include <sys/mman.h>

#include <cstdlib>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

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

absl::StatusOr<std::byte*> Allocate(int64_t bytes) {
  void* memory = bytes >= kMappedBytes
                     ? Map(bytes)
                     : std::aligned_alloc(kCacheLineBytes, RoundUp(bytes + 1, kCacheLineBytes));
  if (memory == nullptr) return absl::ResourceExhaustedError("out of memory");
  return static_cast<std::byte*>(memory);
}

void Free(std::byte* memory, int64_t bytes) {
  if (bytes >= kMappedBytes) {
    munmap(memory, RoundUp(bytes, kPageBytes));
  } else {
    std::free(memory);
  }
}

}  // namespace

MemoryBudget::Source HostMemory() { return {.allocate = Allocate, .free = Free}; }

void PreferHugePages(std::span<char> block) {
  const int64_t lead = -reinterpret_cast<intptr_t>(block.data()) & (kHugePageBytes - 1);
  const int64_t pages = (std::ssize(block) - lead) / kHugePageBytes;
  if (pages > 0) madvise(block.data() + lead, pages * kHugePageBytes, MADV_HUGEPAGE);
}

#if defined(__x86_64__)
__attribute__((target("clflushopt"))) void EvictFromCaches(std::span<std::byte> memory) {
  const bool unordered = __builtin_cpu_supports("clflushopt");
  for (size_t i = 0; i < memory.size(); i += kCacheLineBytes) {
    unordered ? _mm_clflushopt(&memory[i]) : _mm_clflush(&memory[i]);
  }
  _mm_mfence();
}
#elif defined(__aarch64__)
void EvictFromCaches(std::span<std::byte> memory) {
  for (size_t i = 0; i < memory.size(); i += kCacheLineBytes)
    asm volatile("dc civac, %0" ::"r"(&memory[i]));
  asm volatile("dsb ish" ::: "memory");
}
#endif

}  // namespace quern
