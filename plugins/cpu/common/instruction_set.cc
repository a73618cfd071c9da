#include "plugins/cpu/common/instruction_set.h"

#include <strings.h>

#include <cstdlib>
#include <format>

#include "plugins/sdk/algorithm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/common/instruction_set.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
int64_t Target() { return HWY_TARGET; }
int64_t FloatLanes() { return HWY_LANES(float); }
}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(Target);
HWY_EXPORT(FloatLanes);

namespace {

const char* TargetName(int64_t target) {
  return target == HWY_AVX3 ? "AVX512" : hwy::TargetName(target);
}

void RestrictTo(const char* wanted) {
  std::string available;
  for (int64_t target : hwy::SupportedAndGeneratedTargets()) {
    if (strcasecmp(wanted, TargetName(target)) == 0) return hwy::GetChosenTarget().Update(target);
    available += std::format(" {}", TargetName(target));
  }
  throw sdk::Error(
      QUERN_UNAVAILABLE,
      std::format("QUERN_CPU_ISA is {}, but this processor has only{}", wanted, available));
}

}  // namespace

std::string SelectInstructionSet() {
  if (const char* wanted = std::getenv("QUERN_CPU_ISA")) RestrictTo(wanted);
  return std::format("{}, Highway {}.{}.{}", TargetName(HWY_DYNAMIC_DISPATCH(Target)()), HWY_MAJOR,
                     HWY_MINOR, HWY_PATCH);
}

int64_t VectorLanes() { return HWY_DYNAMIC_DISPATCH(FloatLanes)(); }

}  // namespace quern::cpu
#endif
