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
    float *scales = reinterpret_cast<float*>(call.workspace()), *shifts = scales + channels;
    for (int64_t c = 0; c < channels; ++c) {
      const auto [scale, shift] = normalization_.ForChannel(call, c);
      scales[c] = static_cast<float>(scale);
      shifts[c] = static_cast<float>(shift);
    }
    const sdk::StridedLoop::Offsets& step = normalization_.loop.row().strides;
    normalization_.loop.ParallelRows(call, [&](const sdk::StridedLoop::Offsets& at, int64_t count) {
      multiply_add_(
          {.inputs = {Rows::Of(call.tensor(0) + at[1], 0, step[1]),
                      Rows::Of(scales + at[2], 0, step[2]), Rows::Of(shifts + at[2], 0, step[2])},
           .output = Rows::Of(call.tensor(BatchNormalization::kOutput) + at[0]),
           .count = count});
    });
  }

 private:
  const BatchNormalization normalization_;
  const ElemwiseFunction multiply_add_ = FindElemwiseFunction("FUSE_MUL_ADD3");
};

}  // namespace

void VectorBatchNormalization(const Problem& problem, Candidates& candidates) {
  const std::optional<BatchNormalization> normalization = BatchNormalization::Parse(problem);
  if (!normalization || !problem.IsAll(QUERN_FLOAT32)) return;
  candidates.push_back({
      .name = "vector",
      .unusable_reason =
          normalization->loop.HasUnitRows() ? "" : "needs operands with the same innermost axis",
      .workspace_bytes = 2 * problem.output().shape[1] * int64_t{sizeof(float)},
      .overwritable_inputs = 1,
      .create = sdk::Factory<VectorBatchNormalizationKernel>(*normalization),
  });
}

}  // namespace quern::cpu
