// Many processors take a hundred times as long to multiply a subnormal float, and the dead channels
// of trained networks are full of them. So a sum of products may treat them as zero. Nothing else
// may, since a graph can rely on one, as in Log(Max(x, 1e-38)).
#pragma once

#include <cstdint>

#include "plugins/sdk/algorithm.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace quern::sdk {

// Sets how the calling thread treats subnormal floats, until the end of the scope.
template <bool kFlushes>
class SubnormalScope {
 public:
  SubnormalScope() {
    if (saved_ != Wanted()) SetControl(Wanted());
  }
  ~SubnormalScope() {
    if (saved_ != Wanted()) SetControl(saved_);
  }
  SubnormalScope(const SubnormalScope&) = delete;
  SubnormalScope& operator=(const SubnormalScope&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlushBits = 0x8040;  // FTZ and DAZ
  static uint64_t Control() { return _mm_getcsr(); }
  static void SetControl(uint64_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlushBits = 1 << 24;  // FZ
  static uint64_t Control() { return __builtin_aarch64_get_fpcr(); }
  static void SetControl(uint64_t bits) { __builtin_aarch64_set_fpcr(bits); }
#endif
  uint64_t Wanted() const { return kFlushes ? saved_ | kFlushBits : saved_ & ~kFlushBits; }

  const uint64_t saved_ = Control();
};

using FlushSubnormals = SubnormalScope<true>;
using KeepSubnormals = SubnormalScope<false>;

// As Call::ParallelFor, for tasks that are sums of products and so flush subnormals.
template <typename Task>
void ParallelForProducts(const Call& call, int64_t count, Task task) {
  call.ParallelFor(count, [&](int64_t index, int64_t worker) {
    const FlushSubnormals flush;
    task(index, worker);
  });
}

}  // namespace quern::sdk
