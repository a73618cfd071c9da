// Every kind of 8-bit convolution, exactly. The input is widened once to channels-last int16 with
// its zero point taken off, and then multiplied in place, two channels to a lane.
#include <algorithm>
#include <format>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/convolution/gemm_convolution.h"
#include "plugins/cpu/convolution/integer_epilogue.h"
#include "plugins/cpu/convolution/widen.h"

namespace quern::cpu {
namespace {

// Bounds a block's sums, which wait in scratch for the epilogue.
constexpr int64_t kTaskColumns = 256;

// The widened input is [row][pixel][group][channel], with a zero after an odd number of channels.
struct Widened {
  explicit Widened(const Layer& c)
      : pairs(CeilDiv(c.group_inputs(), 2)),
        joined(c.groups == 1 && !c.transposed && c.window.x.dilation == 1 &&
                       std::max(c.window.x.pad_begin, c.window.x.pad_end) < c.window.x.taps
                   ? c.window.x.taps
                   : 1),
        margin(joined > 1 ? c.window.x.pad_begin : 0),
        pixel_pairs(c.groups * pairs),
        row_pairs((margin + c.input.width + (joined > 1 ? c.window.x.pad_end : 0)) * pixel_pairs),
        taps(c.window.taps() / joined) {}

  int64_t pairs;
  // How many taps make one run of the sum. If that is a filter's whole row, rows hold their
  // padding, of which `margin` pixels come first.
  int64_t joined, margin;
  int64_t pixel_pairs, row_pairs, taps;
};

struct IntegerWorkspace {
  IntegerWorkspace(const Layer& c, const Gemm& gemm)
      : product(layout.Add<std::byte>(gemm.workspace_bytes())),
        pixels(layout.Add<int16_t>(c.input.batch * c.input.height * Widened(c).row_pairs * 2)) {}

  ScratchLayout layout;
  Region<std::byte> product;
  Region<int16_t> pixels;
};

int64_t SumsPerRow(const Layer& c) { return std::min(c.group_outputs(), kTaskColumns); }

class IntegerGemm : public PackedKernel {
 public:
  IntegerGemm(const Problem& problem, const Layer& c, const Gemm& gemm)
      : layer_(c),
        widened_(c),
        gemm_(gemm),
        workspace_(c, gemm),
        epilogue_(problem, c),
        widen_input_(problem.tensors[c.input_index]),
        widen_filter_(problem.tensors[c.filter_index]),
        zeros_(widened_.joined * widened_.pairs) {}

 private:
  void PackInto(const Call& call, std::byte* packed) const override {
    const int64_t depth = layer_.group_inputs(), outputs = layer_.group_outputs();
    gemm_.PackWords(call, packed, [&](int64_t group, int64_t column, int64_t run, int64_t k) {
      const int64_t tap = run * widened_.joined + k / widened_.pairs, pair = k % widened_.pairs;
      const uint8_t* weights =
          call.tensor<uint8_t>(layer_.filter_index) +
          layer_.TapOffset(tap / layer_.window.x.taps, tap % layer_.window.x.taps) +
          (layer_.per_sample ? layer_.FilterOffset(group, column)
                             : layer_.FilterOffset(0, group * outputs + column));
      const auto half = [&](int64_t channel) -> uint32_t {
        return channel < depth ? static_cast<uint16_t>(
                                     widen_filter_(weights[layer_.FilterDepthOffset(channel)]))
                               : 0;
      };
      return half(2 * pair) | half(2 * pair + 1) << 16;
    });
  }

  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override {
    int16_t* pixels = workspace_.pixels.In(workspace);
    call.ParallelFor(layer_.input.batch * layer_.input.height, [&](int64_t row, int64_t) {
      WidenRow(call, row, pixels + row * widened_.row_pairs * 2);
    });
    const Gemm::Operands operands{
        packed, workspace_.product.In(workspace),
        epilogue_.HasPlainBias() ? call.tensor(layer_.epilogue.bias) : nullptr,
        layer_.group_outputs()};
    gemm_.Run(
        call, operands,
        [&](const RowBlock& block) {
          PointAtRows(reinterpret_cast<const float*>(pixels), InBatchTerms(layer_, block));
        },
        [&](const RowBlock& rows, sdk::Range columns) {
          const RowBlock block = InBatchTerms(layer_, rows);
          const int64_t first = block.group * layer_.group_outputs();
          epilogue_.Store(
              call, block.begin, block.count, {first + columns.begin, first + columns.end},
              reinterpret_cast<int32_t*>(block.outputs[0] + columns.begin), SumsPerRow(layer_));
        });
  }

  void WidenRow(const Call& call, int64_t row, int16_t* to) const {
    const sdk::Image image = layer_.input;
    const int64_t depth = layer_.group_inputs(), step = widened_.pixel_pairs * 2;
    const uint8_t* from = call.tensor<uint8_t>(layer_.input_index) +
                          image.Offset(row / image.height, row % image.height, 0);
    int16_t* const end = to + widened_.row_pairs * 2;
    to = std::fill_n(to, widened_.margin * step, 0);
    std::fill(depth % 2 != 0 ? to : to + image.width * step, end, 0);
    if (depth % 2 != 0 || image.channel_stride != 1 || image.blocked) {
      const Widener widen = widen_input_;
      for (int64_t c = 0; c < image.channels; ++c) {
        const uint8_t* source = from + image.ChannelOffset(c);
        int16_t* target = to + c / depth * widened_.pairs * 2 + c % depth;
        for (int64_t x = 0; x < image.width; ++x)
          target[x * step] = widen(source[x * image.pixel_stride]);
      }
    } else if (image.pixel_stride == step) {
      Widen(widen_input_, from, image.width * step, to);
    } else {
      for (int64_t x = 0; x < image.width; ++x)
        Widen(widen_input_, from + x * image.pixel_stride, step, to + x * step);
    }
  }

  void PointAtRows(const float* pairs, const RowBlock& block) const {
    const sdk::Window& window = layer_.window;
    PointEvenly(block.outputs, block.count, block.scratch - block.columns.begin,
                SumsPerRow(layer_));
    ForEachImageRow(
        layer_.output, block, [&](int64_t row, const PixelCursor& first, int64_t count) {
          const float** pointers = block.inputs + row;
          for (int64_t ky = 0; ky < window.y.taps; ++ky) {
            const int64_t y = layer_.InputPosition(window.y, first.y, ky, layer_.input.height);
            const int64_t start = (first.n * layer_.input.height + y) * widened_.row_pairs +
                                  block.group * widened_.pairs;
            for (int64_t kx = 0; kx < window.x.taps;
                 kx += widened_.joined, pointers += block.count) {
              for (int64_t i = 0; i < count; ++i) {
                const int64_t x =
                    widened_.joined > 1
                        ? (first.x + i) * window.x.stride
                        : layer_.InputPosition(window.x, first.x + i, kx, layer_.input.width);
                pointers[i] =
                    y >= 0 && x >= 0 ? pairs + start + x * widened_.pixel_pairs : zeros_.data();
              }
            }
          }
        });
  }

  const Layer layer_;
  const Widened widened_;
  const Gemm gemm_;
  const IntegerWorkspace workspace_;
  const IntegerEpilogue epilogue_;
  const Widener widen_input_, widen_filter_;
  const std::vector<float> zeros_;
};

std::optional<Layer> ParseIntegerLayer(const Problem& problem) {
  if (problem.operations[0].name != "MatMul") return ParseLayer(problem);
  const std::optional<sdk::Convolution> product = sdk::Convolution::FromMatMul(problem);
  if (!product) return {};
  std::optional<PixelChain> tail =
      PixelChain::ParseTail(problem, 1, problem.operations.size(), problem.output().rank() - 1);
  return tail ? std::optional(Layer{*product, *std::move(tail)}) : std::nullopt;
}

}  // namespace

void IntegerConvolution(const Problem& problem, Candidates& candidates) {
  if (problem.tensors[0].is_float()) return;
  const std::optional<Layer> c = ParseIntegerLayer(problem);
  if (!c) return;
  const Widened widened(*c);
  const Widener filter(problem.tensors[c->filter_index]);
  GemmShape shape = ProductShape(*c, widened.taps, widened.joined * widened.pairs);
  shape.task_columns = kTaskColumns;
  const bool takes_tail =
      c->tail.empty() || (c->tail.HasContiguousChannels() && c->output.IsChannelsLast());
  for (const auto split : {GemmVariant::Split::kRows, GemmVariant::Split::kColumns}) {
    const GemmVariant variant{IntegerTile(), split};
    const Gemm gemm(shape, variant, problem.workers, SumsPerRow(*c));
    candidates.push_back({
        .name = variant.Name("integer_gemm"),
        .unusable_reason = takes_tail ? "" : "needs channels-last operands",
        .estimated_seconds = gemm.EstimateSeconds(Product(widened.taps + 1, 4)),
        .workspace_bytes = IntegerWorkspace(*c, gemm).layout.bytes(),
        .create = sdk::Factory<IntegerGemm>(problem, *c, gemm),
    });
    PackedKernel::Declare(candidates.back(), problem, c->filter_index, gemm.packed_bytes(),
                          std::format("pairs of {} groups={} flipped={} transposed={} shift={},{}",
                                      problem.operations[0].name, c->groups, c->flipped,
                                      c->transposed, filter.flip, filter.shift));
  }
}

}  // namespace quern::cpu
