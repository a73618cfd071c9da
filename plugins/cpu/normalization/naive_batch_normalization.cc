#include "plugins/cpu/normalization/batch_normalization.h"

namespace quern::cpu {
namespace {

class NaiveBatchNormalizationKernel : public sdk::Kernel {
 public:
  explicit NaiveBatchNormalizationKernel(BatchNormalization normalization)
      : normalization_(std::move(normalization)) {}

  void Run(const Call& call) const override {
    const Codec codec(normalization_.tensors[0]);
    normalization_.loop.ParallelElements(call, [&](const sdk::StridedLoop::Offsets& at) {
      const auto [mean, scale, bias] = normalization_.ForChannel(call, at[2]);
      codec.StoreReal(call.tensor(BatchNormalization::kOutput), at[0],
                      (codec.Real(call.tensor(0), at[1]) - mean) * scale + bias);
    });
  }

 private:
  const BatchNormalization normalization_;
};

}  // namespace

void NaiveBatchNormalization(const Problem& problem, Candidates& candidates) {
  if (const auto normalization = BatchNormalization::Parse(problem))
    candidates.push_back(Naive<NaiveBatchNormalizationKernel>(*normalization));
}

}  // namespace quern::cpu
