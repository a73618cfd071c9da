#include "plugins/cpu/elemwise/rows.h"
#include "plugins/cpu/normalization/batch_normalization.h"

namespace quern::cpu {
namespace {

class VectorBatchNormalizationKernel : public sdk::Kernel {
 public:
  explicit VectorBatchNormalizationKernel(BatchNormalization normalization)
      : normalization_(std::move(normalization)) {}

  void Run(const Call& call) const override {
    const int64_t channels = normalization_.tensors[0].shape[1];
    auto* means = reinterpret_cast<float*>(call.workspace());
    float *scales = means + channels, *biases = scales + channels;
    for (int64_t c = 0; c < channels; ++c) {
      const auto [mean, scale, bias] = normalization_.ForChannel(call, c);
      means[c] = static_cast<float>(mean);
      scales[c] = static_cast<float>(scale);
      biases[c] = static_cast<float>(bias);
    }
    const sdk::StridedLoop::Offsets& step = normalization_.loop.row().strides;
    normalization_.loop.ParallelRows(call, [&](const sdk::StridedLoop::Offsets& at, int64_t count) {
      const auto per_channel = [&](float* values) { return Rows::Of(values + at[2], 0, step[2]); };
      normalize_({.inputs = {Rows::Of(call.tensor(0) + at[1], 0, step[1]), per_channel(means),
                             per_channel(scales), per_channel(biases)},
                  .output = Rows::Of(call.tensor(BatchNormalization::kOutput) + at[0]),
                  .count = count});
    });
  }

 private:
  const BatchNormalization normalization_;
  const ElemwiseFunction normalize_ = FindElemwiseFunction("NORMALIZE");
};

}  // namespace

void VectorBatchNormalization(const Problem& problem, Candidates& candidates) {
  const std::optional<BatchNormalization> normalization = BatchNormalization::Parse(problem);
  if (!normalization || !problem.IsAll(QUERN_FLOAT32)) return;
  candidates.push_back({
      .name = "vector",
      .unusable_reason =
          normalization->loop.HasUnitRows() ? "" : "needs operands with the same innermost axis",
      .workspace_bytes = 3 * problem.output().shape[1] * int64_t{sizeof(float)},
      .overwritable_inputs = 1,
      .create = sdk::Factory<VectorBatchNormalizationKernel>(*normalization),
  });
}

}  // namespace quern::cpu
