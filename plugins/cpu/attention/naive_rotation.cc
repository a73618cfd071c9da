#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/codec.h"
#include "plugins/sdk/rotation.h"

namespace quern::cpu {
namespace {

class NaiveRotationKernel : public sdk::Kernel {
 public:
  NaiveRotationKernel(const Problem& problem, sdk::Rotation rotation)
      : rotation_(std::move(rotation)), codec_(problem.output()) {
    for (const sdk::Tensor& tensor : problem.tensors) steps_.push_back(tensor.strides.back());
  }

  void Run(const Call& call) const override {
    const sdk::Rotation& p = rotation_;
    const int64_t half = p.width / 2;
    const auto rotate = [&](const sdk::StridedLoop::Offsets& at) {
      const auto read = [&](sdk::Rotation::Tensor tensor, int64_t i) {
        return codec_.Real(call.tensor(tensor), at[tensor] + i * steps_[tensor]);
      };
      for (int64_t i = 0; i < p.width; ++i) {
        const int64_t pair = p.are_neighbours ? i / 2 : i % half,
                      partner = p.are_neighbours ? i ^ 1 : (i + half) % p.width;
        const double cosine = read(sdk::Rotation::kCosines, p.pairs_share_cosine ? pair : i),
                     sine = read(sdk::Rotation::kSines, p.pairs_share_sine ? pair : i);
        codec_.StoreReal(call.tensor(sdk::Rotation::kOutput),
                         at[sdk::Rotation::kOutput] + i * steps_[sdk::Rotation::kOutput],
                         read(sdk::Rotation::kInput, i) * cosine +
                             read(sdk::Rotation::kInput, partner) * (i < partner ? -sine : sine));
      }
    };
    p.rows.ParallelElements(call, rotate, p.RowsPerTask());
  }

 private:
  const sdk::Rotation rotation_;
  const Codec codec_;
  // Of each tensor's last axis.
  Dims steps_;
};

}  // namespace

void NaiveRotation(const Problem& problem, Candidates& candidates) {
  if (const std::optional<sdk::Rotation> rotation = sdk::Rotation::Parse(problem))
    candidates.push_back(Naive<NaiveRotationKernel>(problem, *rotation));
}

}  // namespace quern::cpu
