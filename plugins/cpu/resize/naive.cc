#include <cmath>
#include <cstring>

#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/resize/resize_kernel.h"

namespace quern::cpu {
namespace {

class NaiveResizeKernel : public ResizeKernel {
 public:
  using ResizeKernel::ResizeKernel;

  void Run(const Call& call) const override {
    const Codec codec(output_);
    const int64_t bytes = sdk::ElementBytes(output_.data_type);
    ForEachOutput(call, -1, [&](std::span<const int64_t> index, int64_t target) {
      double sum = 0;
      int64_t last = -1;
      resampling_.ForEachTap(call.packed(), index, [&](int64_t offset, double weight) {
        sum += weight * codec.Units(call.tensor(0), last = offset);
      });
      if (last < 0) {
        codec.StoreReal(call.tensor(1), target, resampling_.outside());
      } else if (resampling_.nearest()) {
        std::memcpy(call.tensor<char>(1) + target * bytes, call.tensor<char>(0) + last * bytes,
                    bytes);
      } else {
        codec.StoreUnits(call.tensor(1), target, output_.is_float() ? sum : std::nearbyint(sum));
      }
    });
  }
};

}  // namespace

void NaiveResize(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Resampling> resampling = sdk::Resampling::Parse(problem);
  if (resampling)
    resampling->Declare(candidates.emplace_back(Naive<NaiveResizeKernel>(problem, *resampling)));
}

}  // namespace quern::cpu
