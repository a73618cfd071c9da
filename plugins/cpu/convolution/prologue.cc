// Element-wise operations and the pointwise convolution that reads them, as with squeeze-and-excite
// scaling. They are computed for a block of pixels just before it is multiplied.
#include <algorithm>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/convolution/gemm_convolution.h"

namespace quern::cpu {
namespace {

class PrologueKernel : public GemmConvolution {
 public:
  PrologueKernel(const Layer& layer, const Gemm& gemm, PixelChain prologue)
      : GemmConvolution(layer, gemm), prologue_(std::move(prologue)) {}

 private:
  void PointAtInputs(const Call& call, const float* /*input*/,
                     const RowBlock& block) const override {
    const int64_t channels = convolution_.input.channels;
    const Rows staged = Rows::Of(block.scratch, channels);
    prologue_.Apply(call, {block.begin, block.begin + block.count}, {0, channels}, staged, staged);
    PointEvenly(block.inputs, block.count, block.scratch, channels);
  }

  const PixelChain prologue_;
};

}  // namespace

void PrologueConvolution(const Problem& problem, Candidates& candidates) {
  const std::vector<sdk::Operation>& operations = problem.operations;
  const size_t index =
      std::ranges::find(operations, "Convolution", &sdk::Operation::name) - operations.begin();
  if (index == 0 || index == operations.size() || !problem.IsAll(QUERN_FLOAT32)) return;
  std::optional<Layer> layer = ParseLayerAt(problem, index, operations.size());
  if (!layer || !layer->IsPointwise() || layer->input_index != operations[index - 1].outputs[0] ||
      layer->filter_index >= layer->output_index) {
    return;
  }
  const std::optional<PixelChain> prologue = PixelChain::ParsePrologue(problem, index, 1);
  if (!prologue) return;
  layer->input = InScratch(layer->input);
  layer->input_index = -1;
  const int64_t channels = layer->input.channels;
  for (const GemmVariant& variant : VariantsFor(problem, *layer)) {
    const Gemm gemm(ProductShape(*layer, 1, channels), variant, problem.workers, channels);
    const double seconds = gemm.EstimateSeconds(4 + Product(channels, index, 0.2));
    candidates.push_back({.name = variant.Name("prologue"),
                          .unusable_reason = prologue->HasContiguousChannels()
                                                 ? StrideObjection(*layer)
                                                 : "needs channels-last operands"});
    GemmConvolution::Declare(
        candidates.back(), problem, *layer,
        {gemm, seconds, sdk::Factory<PrologueKernel>(*layer, gemm, *prologue)});
  }
}

}  // namespace quern::cpu
