#include <cmath>

#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/normalization/group_normalization.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {
namespace {

class NaiveGroupNormalizationKernel : public sdk::Kernel {
 public:
  NaiveGroupNormalizationKernel(const Problem& problem, const GroupNormalization& normalization)
      : normalization_(normalization),
        codec_(problem.output()),
        strides_{problem.tensors[GroupNormalization::kInput].strides, problem.output().strides},
        pixels_(OneChannel(problem.output().shape), strides_) {}

  void Run(const Call& call) const override {
    const GroupNormalization& p = normalization_;
    call.ParallelFor(p.batch * p.groups, [&](int64_t task, int64_t) {
      // Calls body(x, channel, the offset in the output) for each element of the group.
      const auto for_each = [&](auto body) {
        for (int64_t i = 0; i < p.group_channels; ++i) {
          const int64_t channel = task % p.groups * p.group_channels + i;
          pixels_.ForEachElement([&](const sdk::StridedLoop::Offsets& at) {
            const auto offset = [&](size_t side) {
              return task / p.groups * strides_[side][0] + channel * strides_[side][1] + at[side];
            };
            body(codec_.Real(call.tensor(GroupNormalization::kInput), offset(0)), channel,
                 offset(1));
          });
        }
      };
      const auto count = static_cast<double>(p.group_channels * p.pixels);
      double sum = 0, squares = 0;
      for_each([&](double x, int64_t, int64_t) { sum += x; });
      const double mean = sum / count;
      for_each([&](double x, int64_t, int64_t) { squares += (x - mean) * (x - mean); });
      const double deviation = std::sqrt(squares / count + p.epsilon);
      for_each([&](double x, int64_t channel, int64_t offset) {
        const double scale = codec_.Real(call.tensor(GroupNormalization::kScale),
                                         p.scale.OffsetFor(channel)),
                     bias = codec_.Real(call.tensor(GroupNormalization::kBias),
                                        p.bias.OffsetFor(channel));
        codec_.StoreReal(call.tensor(GroupNormalization::kOutput), offset,
                         (x - mean) / deviation * scale + bias);
      });
    });
  }

 private:
  static Dims OneChannel(Dims shape) {
    shape[0] = shape[1] = 1;
    return shape;
  }

  const GroupNormalization normalization_;
  const Codec codec_;
  // Of the input and the output, which `pixels_` walks.
  const std::array<Dims, 2> strides_;
  const sdk::StridedLoop pixels_;
};

}  // namespace

void NaiveGroupNormalization(const Problem& problem, Candidates& candidates) {
  if (const auto normalization = GroupNormalization::Parse(problem))
    candidates.push_back(Naive<NaiveGroupNormalizationKernel>(problem, *normalization));
}

}  // namespace quern::cpu
