#include <cstring>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/dense.h"
#include "plugins/sdk/gathering.h"

namespace quern::cpu {
namespace {

class GatherKernel : public sdk::Kernel {
 public:
  explicit GatherKernel(sdk::Gathering gathering) : gathering_(std::move(gathering)) {}

  void Run(const Call& call) const override {
    const int64_t bytes = gathering_.element_bytes;
    gathering_.elements.ForEachElement([&](const sdk::StridedLoop::Offsets& at) {
      const int64_t index = gathering_.has_wide_indices ? call.tensor<int64_t>(1)[at[2]]
                                                        : call.tensor<int32_t>(1)[at[2]];
      const int64_t source = at[1] + CheckedIndex(index, gathering_.extent) * gathering_.stride;
      std::memcpy(call.tensor<char>(2) + at[0] * bytes, call.tensor<char>(0) + source * bytes,
                  bytes);
    });
  }

 private:
  const sdk::Gathering gathering_;
};

}  // namespace

void NaiveGather(const Problem& problem, Candidates& candidates) {
  if (const std::optional<sdk::Gathering> gathering = sdk::Gathering::Parse(problem))
    candidates.push_back(Naive<GatherKernel>(*gathering));
}

}  // namespace quern::cpu
