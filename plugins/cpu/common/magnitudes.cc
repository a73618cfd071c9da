#include "plugins/cpu/common/magnitudes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/common/magnitudes.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

float LargestMagnitude(std::span<const float> values) {
  Peak peak;
  ForEachVector(std::ssize(values), [&](auto access, int64_t offset) HWY_ATTR {
    peak.Include(hn::Abs(access.Load(values.data() + offset)));
  });
  return peak.Value();
}

int64_t CountWithMagnitude(std::span<const float> values, float magnitude) {
  size_t count = 0;
  ForEachVector(std::ssize(values), [&](auto access, int64_t offset) HWY_ATTR {
    const Vector sizes = access.Padded(hn::Abs(access.Load(values.data() + offset)), -1);
    count += hn::CountTrue(Floats(), hn::Eq(sizes, Splat(magnitude)));
  });
  return static_cast<int64_t>(count);
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(LargestMagnitude);
float LargestMagnitude(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(LargestMagnitude)(values);
}

HWY_EXPORT(CountWithMagnitude);
int64_t CountWithMagnitude(std::span<const float> values, float magnitude) {
  return HWY_DYNAMIC_DISPATCH(CountWithMagnitude)(values, magnitude);
}

}  // namespace quern::cpu
#endif
