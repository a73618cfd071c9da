#pragma once

#include <atomic>

#include "plugins/cpu/common/dense.h"

namespace quern::cpu {

// Checks indices inside parallel tasks, which must not throw. The extent must be positive.
class IndexGuard {
 public:
  explicit IndexGuard(int64_t extent) : extent_(extent) {}

  // A copy that a task can keep in registers.
  struct Checker {
    // The index may count from the end. One that is out of range is noted, and gives 0.
    int64_t operator()(int64_t index) const {
      const int64_t resolved = index + (index < 0 ? extent : 0);
      if (static_cast<uint64_t>(resolved) < static_cast<uint64_t>(extent)) [[likely]]
        return resolved;
      stray->store(index, std::memory_order_relaxed);
      return 0;
    }

    int64_t extent;
    std::atomic<int64_t>* stray;
  };
  Checker checker() { return {extent_, &stray_}; }

  // Call it after the tasks.
  void ThrowIfAnyStrayed() const { CheckedIndex(stray_, extent_); }

 private:
  const int64_t extent_;
  std::atomic<int64_t> stray_ = 0;
};

}  // namespace quern::cpu
