#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <vector>

namespace quern::emulation {

// One GPU's memory. Its pages are unreadable except while that GPU works, so the host faults if it
// touches them. Thread-safe.
class Memory {
 public:
  // Null if it is full.
  void* Allocate(size_t bytes);
  void Free(void* memory);

  // Gives the GPU's work access for as long as it lives.
  class Access {
   public:
    explicit Access(Memory& memory) : lock_(memory.mutex_), memory_(memory) {}
    ~Access();

    void OpenAll();
    std::vector<std::span<char>> All() const;
    // The range must lie within one allocation.
    void Open(const void* begin, size_t bytes);

   private:
    const std::scoped_lock<std::mutex> lock_;
    Memory& memory_;
  };

 private:
  struct Allocation {
    size_t bytes;
    bool open = false;
  };
  using Allocations = std::map<char*, Allocation, std::less<>>;

  static void SetOpen(Allocations::value_type& allocation, bool open);

  std::mutex mutex_;
  Allocations allocations_;
  size_t used_bytes_ = 0;
};

}  // namespace quern::emulation
