// Every kind of 8-bit convolution, exactly. The input is widened once to channels-last int16 with
// its zero point taken off, and then multiplied in place, two channels to a lane.
#include <algorithm>
#include <format>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/convolution/gemm_convolution.h"
#include "plugins/cpu/convolution/integer_epilogue.h"

namespace quern::cpu {
namespace {

// Reads an int8 or a uint8, less its zero point.
struct Widener {
  explicit Widener(const sdk::Tensor& tensor)
      : flip(tensor.data_type == QUERN_INT8 ? 0x80 : 0), shift(tensor.zero_point + flip) {}
  int16_t operator()(uint8_t stored) const { return static_cast<int16_t>((stored ^ flip) - shift); }

  int flip, shift;
};

int64_t Pairs(const sdk::Convolution& c) { return CeilDiv(c.group_inputs(), 2); }

struct Workspace {
  Workspace(const sdk::Convolution& c, const Gemm& gemm)
      : product(layout.Add<std::byte>(gemm.workspace_bytes())),
        pixels(layout.Add<int16_t>(c.input.pixels() * c.groups * Pairs(c) * 2)) {}

  ScratchLayout layout;
  Region<std::byte> product;
  // [pixel][group][channel], with a zero after an odd number of channels.
  Region<int16_t> pixels;
};

class IntegerGemm : public PackedKernel {
 public:
  IntegerGemm(const Problem& problem, const sdk::Convolution& c, const Gemm& gemm)
      : c_(c),
        gemm_(gemm),
        workspace_(c, gemm),
        epilogue_(problem, c),
        widen_input_(problem.tensors[c.input_index]),
        widen_filter_(problem.tensors[c.filter_index]),
        zeros_(Pairs(c)) {}

 private:
  void PackInto(const Call& call, std::byte* packed) const override {
    const int64_t depth = c_.group_inputs(), outputs = c_.group_outputs();
    gemm_.PackWords(call, packed, [&](int64_t group, int64_t column, int64_t tap, int64_t pair) {
      const uint8_t* weights = call.tensor<uint8_t>(c_.filter_index) +
                               c_.TapOffset(tap / c_.window.x.taps, tap % c_.window.x.taps) +
                               (c_.per_sample ? c_.FilterOffset(group, column)
                                              : c_.FilterOffset(0, group * outputs + column));
      const auto half = [&](int64_t channel) -> uint32_t {
        return channel < depth
                   ? static_cast<uint16_t>(widen_filter_(weights[c_.FilterDepthOffset(channel)]))
                   : 0;
      };
      return half(2 * pair) | half(2 * pair + 1) << 16;
    });
  }

  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override {
    int16_t* pixels = workspace_.pixels.In(workspace);
    call.ParallelFor(c_.input.batch * c_.input.height,
                     [&](int64_t row, int64_t) { WidenRow(call, row, pixels); });
    gemm_.Run(
        call, {packed, workspace_.product.In(workspace)},
        [&](const RowBlock& block) {
          PointAtRows(reinterpret_cast<const float*>(pixels), InBatchTerms(c_, block));
        },
        [&](const RowBlock& block, Columns) { StoreRows(call, InBatchTerms(c_, block)); });
  }

  void WidenRow(const Call& call, int64_t row, int16_t* pixels) const {
    const sdk::Image image = c_.input;
    const int64_t depth = c_.group_inputs();
    int16_t* to = pixels + row * image.width * c_.groups * Pairs(c_) * 2;
    for (int64_t x = 0; x < image.width; ++x) {
      const uint8_t* from = call.tensor<uint8_t>(c_.input_index) +
                            image.Offset(row / image.height, row % image.height, x);
      for (int64_t first = 0; first < image.channels; first += depth) {
        for (int64_t c = first; c < first + depth; ++c)
          *to++ = widen_input_(from[image.ChannelOffset(c)]);
        if (depth % 2 != 0) *to++ = 0;
      }
    }
  }

  void PointAtRows(const float* pairs, const RowBlock& block) const {
    const sdk::Window& window = c_.window;
    const int64_t depth = Pairs(c_);
    PixelCursor pixel(c_.output, block.begin);
    for (int64_t row = 0; row < block.count; ++row, pixel.Advance()) {
      block.outputs[row] = block.scratch + row * c_.group_outputs();
      const float** pointer = block.inputs + row;
      for (int64_t ky = 0; ky < window.y.taps; ++ky) {
        const int64_t y = c_.InputPosition(window.y, pixel.y, ky, c_.input.height);
        for (int64_t kx = 0; kx < window.x.taps; ++kx, pointer += block.count) {
          const int64_t x = c_.InputPosition(window.x, pixel.x, kx, c_.input.width);
          const int64_t source = (pixel.n * c_.input.height + y) * c_.input.width + x;
          *pointer =
              y >= 0 && x >= 0 ? pairs + (source * c_.groups + block.group) * depth : zeros_.data();
        }
      }
    }
  }

  void StoreRows(const Call& call, const RowBlock& block) const {
    const int64_t outputs = c_.group_outputs();
    PixelCursor pixel(c_.output, block.begin);
    for (int64_t row = 0; row < block.count; ++row, pixel.Advance()) {
      epilogue_.Store(
          call, pixel.n, pixel.y, pixel.x, block.group * outputs,
          {reinterpret_cast<const int32_t*>(block.outputs[row]), static_cast<size_t>(outputs)});
    }
  }

  const sdk::Convolution c_;
  const Gemm gemm_;
  const Workspace workspace_;
  const IntegerEpilogue epilogue_;
  const Widener widen_input_, widen_filter_;
  const std::vector<float> zeros_;
};

}  // namespace

void IntegerConvolution(const Problem& problem, Candidates& candidates) {
  if (problem.output().is_float()) return;
  std::optional<sdk::Convolution> c = sdk::Convolution::ParseAny(problem);
  if (!c) c = sdk::Convolution::FromMatMul(problem);
  if (!c) return;
  const GemmVariant variant{IntegerTile(), GemmVariant::Split::kRows};
  const Gemm gemm(ProductShape(*c, c->window.taps(), Pairs(*c)), variant, problem.workers,
                  c->group_outputs());
  candidates.push_back({
      .name = variant.Name("integer_gemm"),
      .estimated_seconds = gemm.EstimateSeconds(Product(c->window.taps() + c->group_outputs(), 4)),
      .workspace_bytes = Workspace(*c, gemm).layout.bytes(),
      .create = sdk::Factory<IntegerGemm>(problem, *c, gemm),
  });
  const Widener filter(problem.tensors[c->filter_index]);
  PackedKernel::Declare(candidates.back(), problem, c->filter_index, gemm.packed_bytes(),
                        std::format("pairs of {} groups={} flipped={} transposed={} shift={},{}",
                                    problem.operations[0].name, c->groups, c->flipped,
                                    c->transposed, filter.flip, filter.shift));
}

}  // namespace quern::cpu
