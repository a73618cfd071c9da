#include "plugins/cpu/common/sum_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/common/sum_rows.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

void SumRows(const RowSum& shared) {
  const RowSum sum = shared;
  ForEachVector(sum.count, [&](auto access, int64_t offset) HWY_ATTR {
    Vector total = Splat(0);
    for (size_t i = 0; i < sum.rows.size(); ++i) {
      total = hn::MulAdd(access.Load(sum.rows[i] + offset), Splat(sum.weights ? sum.weights[i] : 1),
                         total);
    }
    Finish(access, total, sum.bias, sum.addend, sum.clamp, sum.output, offset);
  });
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(SumRows);
void SumRows(const RowSum& sum) { HWY_DYNAMIC_DISPATCH(SumRows)(sum); }

}  // namespace quern::cpu
#endif
