#include "plugins/cpu/deconvolution/sum_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/deconvolution/sum_rows.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

void SumRows(std::span<const float* const> rows, int64_t count, const float* bias,
             const float* addend, sdk::Clamp clamp, float* output) {
  ForEachVector(count, [&](auto access, int64_t offset) HWY_ATTR {
    Vector sum = Splat(0);
    for (const float* row : rows) sum = hn::Add(sum, access.Load(row + offset));
    Finish(access, sum, bias, addend, clamp, output, offset);
  });
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(SumRows);
void SumRows(std::span<const float* const> rows, int64_t count, const float* bias,
             const float* addend, sdk::Clamp clamp, float* output) {
  HWY_DYNAMIC_DISPATCH(SumRows)(rows, count, bias, addend, clamp, output);
}

}  // namespace quern::cpu
#endif
