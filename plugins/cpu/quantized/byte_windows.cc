// Depthwise convolution and max pooling of bytes. A few rows at a time become floats, in which sums
// of such products are exact, and go through the float32 kernels while they are in the cache.
#include <bit>
#include <format>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/common/instruction_set.h"
#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/convolution/depthwise.h"
#include "plugins/cpu/convolution/widen.h"
#include "plugins/cpu/elemwise/quantize.h"

namespace quern::cpu {
namespace {

// Cuts an output into patches, and keeps the rows of input that a patch's next row reads.
class FloatRows {
 public:
  template <typename Geometry>
  FloatRows(const Problem& problem, const Geometry& geometry)
      : input_(geometry.input),
        output_(geometry.output),
        window_(geometry.window),
        zero_point_(problem.tensors[0].zero_point),
        decode_(FindElemwiseFunction("DEQUANTIZE", problem.tensors[0].data_type)),
        pieces_(CeilDiv(output_.width, kMaxColumns)),
        bands_(problem.workers == 1
                   ? 1
                   : std::min(output_.height, std::clamp(output_.height / kMinBandRows,
                                                         problem.workers, 4 * problem.workers))),
        ring_rows_(std::bit_ceil(static_cast<uint32_t>(Reach(window_.y, 1)))),
        row_floats_(Reach(window_.x, CeilDiv(output_.width, pieces_)) * input_.channels),
        ring_(scratch_.Add<float>(ring_rows_ * row_floats_)),
        line_(scratch_.Add<float>(CeilDiv(output_.width, pieces_) * output_.channels)) {}

  template <typename Geometry>
  static std::string Objection(const Geometry& geometry) {
    constexpr double kMaxRingFloats = 1 << 22;
    const auto reach = [](const sdk::WindowAxis& axis, int64_t outputs) {
      return Product(axis.taps, axis.dilation) + Product(outputs - 1, axis.stride);
    };
    if (!geometry.input.IsChannelsLast() || !geometry.output.IsChannelsLast() ||
        geometry.input.blocked)
      return "needs channels-last images";
    const double floats =
        Product(reach(geometry.window.y, 1), geometry.input.channels,
                reach(geometry.window.x, std::min(geometry.output.width, kMaxColumns)));
    return floats > kMaxRingFloats ? "needs a few rows to fit in the cache" : "";
  }

  int64_t scratch_bytes() const { return scratch_.bytes(); }

  // The same with the images as they lie in scratch.
  template <typename Geometry>
  Geometry InScratch(Geometry geometry) const {
    geometry.input.pixel_stride = geometry.output.pixel_stride = input_.channels;
    geometry.input.row_stride = row_floats_;
    return geometry;
  }

  // Calls body(input, row, n, y, columns) for each stretch of the output. Only those columns of
  // `row` exist.
  template <typename Body>
  void ForEach(const Call& call, std::byte* workspace, Body body) const {
    call.ParallelFor(output_.batch * bands_ * pieces_, [&](int64_t task, int64_t worker) {
      std::byte* scratch = workspace + worker * scratch_.bytes();
      const Share rows(output_.height, bands_, task / pieces_ % bands_),
          columns(output_.width, pieces_, task % pieces_);
      const int64_t n = task / pieces_ / bands_;
      const sdk::Range across = Inputs(window_.x, {columns.begin, columns.end()}, input_.width);
      for (int64_t y = rows.begin, decoded = 0; y < rows.end(); ++y) {
        const sdk::Range down = Inputs(window_.y, {y, y + 1}, input_.height);
        for (decoded = std::max(decoded, down.begin); decoded < down.end; ++decoded)
          Decode(call, n, decoded, across, ring_.In(scratch));
        body(WindowInput{ring_.In(scratch) - across.begin * input_.channels, ring_rows_ - 1},
             line_.In(scratch) - columns.begin * output_.channels, n, y,
             sdk::Range{columns.begin, columns.end()});
      }
    });
  }

 private:
  // Neighbouring bands both convert the rows that their windows share.
  static constexpr int64_t kMaxColumns = 128, kMinBandRows = 7;

  static int64_t Reach(const sdk::WindowAxis& axis, int64_t outputs) {
    return axis.Position(outputs - 1, axis.taps - 1) - axis.Position(0, 0) + 1;
  }
  static sdk::Range Inputs(const sdk::WindowAxis& axis, sdk::Range outputs, int64_t extent) {
    return {std::clamp<int64_t>(axis.Position(outputs.begin, 0), 0, extent),
            std::clamp<int64_t>(axis.Position(outputs.end - 1, axis.taps - 1) + 1, 0, extent)};
  }

  void Decode(const Call& call, int64_t n, int64_t y, sdk::Range columns, float* ring) const {
    if (columns.size() == 0) return;
    decode_({.inputs = {Rows::Of(call.tensor<uint8_t>(0) + input_.Offset(n, y, columns.begin),
                                 input_.pixel_stride)},
             .output = Rows::Of(ring + (y & (ring_rows_ - 1)) * row_floats_, input_.channels),
             .rows = columns.size(),
             .count = input_.channels,
             .parameters = {1, static_cast<double>(zero_point_)}});
  }

  sdk::Image input_, output_;
  sdk::Window window_;
  int32_t zero_point_;
  ElemwiseFunction decode_;
  int64_t pieces_, bands_, ring_rows_, row_floats_;
  ScratchLayout scratch_;
  Region<float> ring_, line_;
};

class ByteDepthwiseKernel : public PackedKernel {
 public:
  ByteDepthwiseKernel(const Problem& problem, const Layer& layer, const FloatRows& rows)
      : layer_(layer),
        staged_(rows.InScratch<sdk::Convolution>(layer)),
        rows_(rows),
        widen_filter_(problem.tensors[layer.filter_index]),
        output_bytes_(sdk::ElementBytes(problem.output().data_type)) {}

 private:
  void PackInto(const Call& call, std::byte* packed) const override {
    const int64_t channels = layer_.output.channels, padded = RoundUp(channels, VectorLanes());
    auto* to = reinterpret_cast<float*>(packed);
    for (int64_t tap = 0; tap < layer_.window.taps(); ++tap) {
      const uint8_t* from =
          call.tensor<uint8_t>(layer_.filter_index) +
          layer_.TapOffset(tap / layer_.window.x.taps, tap % layer_.window.x.taps);
      for (int64_t c = 0; c < padded; ++c)
        *to++ = c < channels ? widen_filter_(from[c * layer_.filter.batch_stride]) : 0;
    }
  }

  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override {
    const sdk::Image& image = layer_.output;
    const auto body = [&](WindowInput input, float* row, int64_t n, int64_t y, sdk::Range columns) {
      SweepDepthwise(staged_, {reinterpret_cast<const float*>(packed)}, input, row, y, columns);
      float* sums = row + columns.begin * image.channels;
      const Rows results{call.tensor<std::byte>(layer_.output_index) +
                             image.Offset(n, y, columns.begin) * output_bytes_,
                         image.pixel_stride * output_bytes_, output_bytes_};
      const Rows integers = layer_.tail.empty() ? results : Rows::Of(sums, image.channels);
      ToIntegers(sums, columns.size(), image.channels, call.tensor<int32_t>(layer_.epilogue.bias),
                 reinterpret_cast<int32_t*>(integers.data), integers.row_bytes / 4);
      if (layer_.tail.empty()) return;
      const int64_t first = (n * image.height + y) * image.width;
      layer_.tail.Apply(call, {first + columns.begin, first + columns.end}, {0, image.channels},
                        integers, results);
    };
    rows_.ForEach(call, workspace, body);
  }

  const Layer layer_;
  const sdk::Convolution staged_;
  const FloatRows rows_;
  const Widener widen_filter_;
  const int64_t output_bytes_;
};

class BytePoolingKernel : public sdk::Kernel {
 public:
  BytePoolingKernel(const Problem& problem, const sdk::Pooling& pooling, const FloatRows& rows)
      : output_(pooling.output),
        staged_(rows.InScratch(pooling)),
        rows_(rows),
        requantization_{.result = {problem.output().data_type, 1,
                                   static_cast<float>(problem.output().zero_point)}},
        encode_(FindQuantization(requantization_.formula)) {}

  void Run(const Call& call) const override {
    const auto body = [&](WindowInput input, float* row, int64_t n, int64_t y, sdk::Range columns) {
      SweepPooling(staged_, input, row, y, columns);
      encode_({.inputs = {Rows::Of(row + columns.begin * output_.channels, output_.channels)},
               .output = Rows::Of(call.tensor<uint8_t>(1) + output_.Offset(n, y, columns.begin),
                                  output_.pixel_stride),
               .rows = columns.size(),
               .count = output_.channels,
               .requantization = &requantization_});
    };
    rows_.ForEach(call, call.workspace(), body);
  }

 private:
  const sdk::Image output_;
  const sdk::Pooling staged_;
  const FloatRows rows_;
  const Requantization requantization_;
  const ElemwiseFunction encode_;
};

bool HoldsBytes(const sdk::Tensor& tensor) {
  return tensor.data_type == QUERN_INT8 || tensor.data_type == QUERN_UINT8;
}

}  // namespace

void ByteDepthwise(const Problem& problem, Candidates& candidates) {
  // So many products of two bytes stay below 2^24.
  constexpr int64_t kMaxTaps = 256;
  if (problem.operations[0].name != "Convolution" || !HoldsBytes(problem.tensors[0])) return;
  const std::optional<Layer> layer = ParseLayer(problem);
  if (!layer || !Depthwise::Takes(*layer)) return;
  Candidate& candidate = candidates.emplace_back(Candidate{
      .name = "bytes_depthwise",
      .unusable_reason = layer->window.taps() > kMaxTaps        ? "needs a smaller filter"
                         : !layer->tail.HasContiguousChannels() ? "needs channels-last operands"
                                                                : FloatRows::Objection(*layer)});
  if (!candidate.unusable_reason.empty()) return;
  const FloatRows rows(problem, *layer);
  const Widener filter(problem.tensors[layer->filter_index]);
  candidate.estimated_seconds =
      Seconds(Depthwise::Cycles(*layer), problem.workers, problem.workers);
  candidate.workspace_bytes = problem.workers * rows.scratch_bytes();
  candidate.create = sdk::Factory<ByteDepthwiseKernel>(problem, *layer, rows);
  PackedKernel::Declare(candidate, problem, layer->filter_index, Depthwise::PackedBytes(*layer),
                        std::format("byte depthwise flipped={} shift={},{}", layer->flipped,
                                    filter.flip, filter.shift));
}

void BytePooling(const Problem& problem, Candidates& candidates) {
  if (problem.operations[0].name != "Pooling" || !HoldsBytes(problem.tensors[0])) return;
  const std::optional<sdk::Pooling> pooling = sdk::Pooling::Parse(problem);
  if (!pooling || pooling->mode != sdk::Pooling::Mode::kMax) return;
  Candidate& candidate = candidates.emplace_back(
      Candidate{.name = "bytes", .unusable_reason = FloatRows::Objection(*pooling)});
  if (!candidate.unusable_reason.empty()) return;
  const FloatRows rows(problem, *pooling);
  candidate.workspace_bytes = problem.workers * rows.scratch_bytes();
  candidate.create = sdk::Factory<BytePoolingKernel>(problem, *pooling, rows);
}

}  // namespace quern::cpu
