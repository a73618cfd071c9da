// A pointwise BatchConvBias on images whose channels are planes. Each sample is its filter times
// its image as they lie, so nothing needs converting.
#include <algorithm>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/convolution/layer.h"
#include "plugins/cpu/gemm/gemm.h"

namespace quern::cpu {
namespace {

// A task is a stretch of one sample's pixels, whose packed form fits in the second-level cache.
struct PlanarBlocking {
  PlanarBlocking(const Layer& layer, const GemmVariant& variant)
      : pixels(layer.output.height * layer.output.width),
        stretch(StretchFor(layer, pixels, variant.tile.columns)),
        stretches(CeilDiv(pixels, stretch)),
        gemm({1, layer.output.channels, 1, layer.input.channels, stretch}, variant, 1),
        product(per_worker.Add<std::byte>(gemm.workspace_bytes())),
        packed(per_worker.Add<std::byte>(gemm.packed_bytes())) {}

  static int64_t StretchFor(const Layer& layer, int64_t pixels, int64_t panel) {
    constexpr int64_t kPackedFloats = 52 << 10;
    const int64_t most =
        std::max(kPackedFloats / std::max<int64_t>(layer.input.channels, 1), panel);
    return RoundUp(CeilDiv(pixels, CeilDiv(pixels, most)), panel);
  }

  int64_t pixels, stretch, stretches;
  Gemm gemm;
  ScratchLayout per_worker;
  Region<std::byte> product, packed;
};

class PlanarKernel : public sdk::Kernel {
 public:
  PlanarKernel(Layer layer, const PlanarBlocking& blocking)
      : layer_(std::move(layer)), blocking_(blocking) {}

  void Run(const Call& call) const override {
    call.ParallelFor(layer_.output.batch * blocking_.stretches, [&](int64_t task, int64_t worker) {
      const int64_t first = task % blocking_.stretches * blocking_.stretch;
      RunStretch(call, task / blocking_.stretches, first,
                 std::min(blocking_.stretch, blocking_.pixels - first),
                 call.workspace() + worker * blocking_.per_worker.bytes());
    });
  }

 private:
  void RunStretch(const Call& call, int64_t n, int64_t first, int64_t count,
                  std::byte* scratch) const {
    const auto plane = [&](int64_t index, const sdk::Image& image, int64_t channel) {
      return call.tensor(index) + image.Offset(n, 0, 0, channel) + first;
    };
    blocking_.gemm.PackAlone(plane(layer_.input_index, layer_.input, 0),
                             layer_.input.channel_stride, 1, count, blocking_.packed.In(scratch));
    const bool has_z = layer_.epilogue.addend >= 0;
    const float* bias = call.tensor(layer_.epilogue.bias);
    // A tile's own bias runs along its columns, so this one joins the addend in the output.
    const auto fill = [&](const RowBlock& block) {
      for (int64_t row = 0; row < block.count; ++row) {
        const int64_t channel = block.begin + row;
        block.inputs[row] = call.tensor(layer_.filter_index) + layer_.FilterOffset(n, channel);
        float* output = block.outputs[row] = plane(layer_.output_index, layer_.output, channel);
        float* z = has_z ? plane(layer_.epilogue.addend, layer_.addend, channel) : nullptr;
        block.addends[row] = bias != nullptr ? output : z;
        if (bias == nullptr) continue;
        float shift = bias[layer_.bias.Offset(n, 0, 0, channel)], zero = 0;
        add_({{Rows::Of(&shift, 0, 0), has_z ? Rows::Of(z) : Rows::Of(&zero, 0, 0)},
              Rows::Of(output),
              1,
              count});
      }
    };
    const auto activate = [&](const RowBlock& block, sdk::Range columns) {
      const Rows rows = Rows::Of(block.outputs[0] + columns.begin, layer_.output.channel_stride);
      if (layer_.hard_swish) hard_swish_({{rows}, rows, block.count, columns.size()});
    };
    const Gemm::Operands operands{.packed = blocking_.packed.In(scratch),
                                  .workspace = blocking_.product.In(scratch),
                                  .has_addends = has_z || bias != nullptr,
                                  .clamp = layer_.epilogue.clamp};
    blocking_.gemm.RunAlone({0, layer_.output.channels}, count, operands, fill, activate);
  }

  const Layer layer_;
  const PlanarBlocking blocking_;
  const ElemwiseFunction add_ = FindElemwiseFunction("ADD"),
                         hard_swish_ = FindElemwiseFunction("H_SWISH");
};

std::string Objection(const Layer& c) {
  if (!c.IsPointwise()) return "needs a 1x1 filter with stride 1 and no padding";
  if (!HasWholePlanes(c.input) || !HasWholePlanes(c.output) ||
      (c.epilogue.addend >= 0 && !HasWholePlanes(c.addend)))
    return "needs each channel to be one plane";
  if (!c.filter.IsChannelsLast()) return "needs a dense filter";
  if (c.epilogue.bias >= 0 && (c.bias.row_stride != 0 || c.bias.pixel_stride != 0))
    return "needs one bias for each channel";
  return "";
}

}  // namespace

void PlanarConvolution(const Problem& problem, Candidates& candidates) {
  if (problem.operations[0].name != "BatchConvBias") return;
  const std::optional<Layer> layer = ParseFloatLayer(problem);
  if (!layer) return;
  for (const GemmVariant& variant : GemmVariant::For(layer->output.height * layer->output.width)) {
    if (variant.split != GemmVariant::Split::kRows) continue;
    const PlanarBlocking blocking(*layer, variant);
    const int64_t tasks = layer->output.batch * blocking.stretches;
    candidates.push_back({
        .name = variant.Name("planar"),
        .category = QUERN_CATEGORY_MATMUL,
        .unusable_reason = Objection(*layer),
        .estimated_seconds =
            Product(blocking.gemm.EstimateSeconds(8), CeilDiv(tasks, problem.workers)),
        .workspace_bytes = problem.workers * blocking.per_worker.bytes(),
        .overwritable_inputs = layer->OverwritableInputs(),
        .create = sdk::Factory<PlanarKernel>(*layer, blocking),
    });
  }
}

}  // namespace quern::cpu
