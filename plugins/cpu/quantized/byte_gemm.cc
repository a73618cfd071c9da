// 8-bit matrix products and convolutions, exactly, with weights that stay one byte each. The tiles
// multiply what is stored, and the zero points x and y come off afterwards:
//   sum((a - x)(b - y)) = sum(ab) - x sum(b) - y (sum(a) - x terms)
#include <cstring>
#include <format>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/convolution/gemm_convolution.h"
#include "plugins/cpu/quantized/byte_tile.h"
#include "plugins/cpu/quantized/operands.h"
#include "plugins/cpu/quantized/panels.h"

namespace quern::cpu {
namespace {

// The sizes and places of everything. A packed strip begins with the sums of its columns, and ends
// with its hazards.
struct BytePlan {
  BytePlan(const Problem& problem, const Layer& c, const ByteTile& chosen, GemmVariant::Split split)
      : operands(problem),
        tile(chosen),
        shape(ProductShape(c, c.window.taps(), c.group_inputs())),
        quads(CeilDiv(shape.depth, 4)),
        run_bytes(quads * tile.quad_bytes),
        strips(CeilDiv(shape.columns, tile.strip_columns)),
        weight_bytes(shape.taps * quads * tile.strip_columns * 4),
        strip_bytes(tile.strip_columns * 4 + weight_bytes +
                    RoundUp(shape.taps * quads, QUERN_ALIGNMENT)),
        stages(tile.quad_bytes != 4 || operands.left_flip() != 0 || shape.depth % 4 != 0 ||
               c.input.channel_stride != 1),
        panels(problem, c, PanelOptions(split), scratch),
        inputs(scratch.Add<const std::byte*>(panels.task_rows() * shape.taps)),
        row_terms(scratch.Add<int32_t>(panels.task_rows())),
        workers(workspace.Add<std::byte>(c.workers * scratch.bytes())),
        padding(workspace.Add<std::byte>(run_bytes)),
        staged(workspace.Add<std::byte>(stages ? c.input.pixels() * c.groups * run_bytes : 0)) {}

  int64_t packed_bytes() const { return shape.groups * strips * strip_bytes; }
  double Cycles() const {
    return Product(shape.groups, shape.rows, 2 * strips,
                   Product(shape.taps, Product(quads, tile.cycles) + 0.3) + 4);
  }
  Panels::Options PanelOptions(GemmVariant::Split split) const {
    constexpr int64_t kMaxPointers = 8192, kMaxRows = 132, kPanelColumns = 64;
    const bool streams = shape.rows == 1;
    return {.tile_rows = tile.rows,
            .max_rows = std::clamp(kMaxPointers / shape.taps, tile.rows, kMaxRows),
            .unit_columns = tile.strip_columns * (streams ? 1 : tile.strips),
            .panel_units = streams ? tile.streamed_strips
                                   : CeilDiv(kPanelColumns, tile.strip_columns * tile.strips),
            .split = split,
            .cycles = Cycles() + Product(packed_bytes()) / kWeightBytesPerCycle};
  }

  ByteOperands operands;
  ByteTile tile;
  GemmShape shape;
  int64_t quads, run_bytes, strips, weight_bytes, strip_bytes;
  // Whether the input is first copied to [pixel][group][quad], or read where it lies.
  bool stages;
  ScratchLayout scratch, workspace;
  Panels panels;
  // In a worker's scratch.
  Region<const std::byte*> inputs;
  Region<int32_t> row_terms;
  // In the workspace.
  Region<std::byte> workers, padding, staged;
};

class ByteGemm : public PackedKernel {
 public:
  ByteGemm(const Layer& layer, BytePlan plan) : layer_(layer), plan_(std::move(plan)) {
    if (!plan_.stages) return;
    source_.pixel_stride = layer.groups * plan_.run_bytes;
    source_.row_stride = source_.width * source_.pixel_stride;
    source_.batch_stride = source_.height * source_.row_stride;
  }

 private:
  void PackInto(const Call& call, std::byte* packed) const override {
    const int64_t width = plan_.tile.strip_columns, quad_row_bytes = width * 4;
    call.ParallelFor(plan_.shape.groups * plan_.strips, [&](int64_t task, int64_t) {
      const int64_t group = task / plan_.strips, column = task % plan_.strips * width;
      const int64_t columns = std::min(width, plan_.shape.columns - column);
      const uint8_t* filter =
          call.tensor<uint8_t>(layer_.filter_index) +
          (layer_.per_sample ? layer_.FilterOffset(group, column)
                             : layer_.FilterOffset(0, group * plan_.shape.columns + column));
      std::byte *strip = packed + task * plan_.strip_bytes, *weights = strip + quad_row_bytes;
      const int64_t whole =
          columns == width && plan_.shape.depth % 4 == 0 ? quad_row_bytes + plan_.weight_bytes : 0;
      std::memset(strip + whole, 0, plan_.strip_bytes - whole);
      for (int64_t tap = 0; tap < plan_.shape.taps; ++tap) {
        PackRun(filter + layer_.TapOffset(tap / layer_.window.x.taps, tap % layer_.window.x.taps),
                columns, weights + tap * plan_.quads * quad_row_bytes);
      }
      plan_.tile.survey(weights, plan_.shape.taps * plan_.quads, reinterpret_cast<int32_t*>(strip),
                        reinterpret_cast<uint8_t*>(weights + plan_.weight_bytes));
    });
  }

  void PackRun(const uint8_t* from, int64_t columns, std::byte* to) const {
    const int64_t column_stride = layer_.filter.batch_stride, depth = plan_.shape.depth,
                  depth_stride = layer_.filter.channel_stride, width = plan_.tile.strip_columns;
    const uint8_t flip = plan_.operands.right_flip();
    const int64_t whole_quads = column_stride == 1 ? depth / 4 : 0;
    plan_.tile.pack(from, depth_stride, whole_quads, columns, flip, to);
    for (int64_t k = 4 * whole_quads; k < depth; ++k) {
      std::byte* first = to + k / 4 * width * 4 + k % 4;
      for (int64_t c = 0; c < columns; ++c)
        first[c * 4] = static_cast<std::byte>(from[k * depth_stride + c * column_stride] ^ flip);
    }
  }

  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override {
    const int32_t zero = plan_.operands.LeftZero(call);
    std::byte* padding = plan_.padding.In(workspace);
    if (!layer_.window.x.IsIdentity() || !layer_.window.y.IsIdentity()) {
      const auto stored = static_cast<uint8_t>(zero ^ plan_.operands.left_flip());
      sdk::Image pixel;
      pixel.width = 1;
      StageScattered(&stored, pixel, padding);
    }
    const std::byte* input = call.tensor<std::byte>(layer_.input_index);
    if (plan_.stages) {
      Stage(call, plan_.staged.In(workspace));
      input = plan_.staged.In(workspace);
    }
    call.ParallelFor(plan_.panels.tasks(), [&](int64_t index, int64_t worker) {
      std::byte* scratch = plan_.workers.In(workspace) + worker * plan_.scratch.bytes();
      const Panels::Task task = plan_.panels.At(index);
      PointAtInputs(task, input, padding, plan_.inputs.In(scratch));
      Multiply(call, task, packed, static_cast<uint32_t>(zero), scratch);
    });
  }

  void Stage(const Call& call, std::byte* staged) const {
    constexpr int64_t kTaskBytes = 32 << 10, kMinPixels = 64;
    const sdk::Image& image = layer_.input;
    const int64_t step = std::max(kMinPixels, kTaskBytes / source_.pixel_stride);
    call.ParallelFor(CeilDiv(image.pixels(), step), [&](int64_t task, int64_t) {
      const RowBlock block{.begin = task * step,
                           .count = std::min(step, image.pixels() - task * step)};
      ForEachImageRow(image, block, [&](int64_t row, const PixelCursor& first, int64_t count) {
        sdk::Image stretch = image;
        stretch.width = count;
        for (int64_t group = 0; group < layer_.groups; ++group) {
          const uint8_t* from = call.tensor<uint8_t>(layer_.input_index) +
                                image.Offset(first.n, first.y, first.x, group * plan_.shape.depth);
          StageStretch(from, stretch,
                       staged + ((block.begin + row) * layer_.groups + group) * plan_.run_bytes);
        }
      });
    });
  }

  // These two take one group of the pixels of a row.
  void StageStretch(const uint8_t* from, const sdk::Image& row, std::byte* to) const {
    if (row.channel_stride != 1 || plan_.quads == 1) return StageScattered(from, row, to);
    for (int64_t x = 0; x < row.width; ++x) {
      plan_.tile.stage(from + x * row.pixel_stride, plan_.shape.depth, plan_.operands.left_flip(),
                       to + x * source_.pixel_stride);
    }
  }

  void StageScattered(const uint8_t* from, const sdk::Image& row, std::byte* to) const {
    const int64_t width = row.width, from_step = row.pixel_stride, to_step = source_.pixel_stride,
                  quad_bytes = plan_.tile.quad_bytes;
    const uint32_t flips = plan_.operands.left_flip() * 0x01010101U;
    for (int64_t k = 0; k < plan_.shape.depth; k += 4, to += quad_bytes) {
      // A last quad repeats a channel, which the mask then clears.
      const int64_t last = std::min<int64_t>(3, plan_.shape.depth - 1 - k);
      const uint32_t mask = ~0U >> (24 - 8 * last);
      const auto channel = [&](int64_t i) {
        return from + (k + std::min(i, last)) * row.channel_stride;
      };
      const uint8_t *a = channel(0), *b = channel(1), *c = channel(2), *d = channel(3);
      for (int64_t x = 0, at = 0; x < width; ++x, at += from_step) {
        const uint32_t quad =
            ((a[at] | b[at] << 8 | c[at] << 16 | uint32_t{d[at]} << 24) ^ flips) & mask;
        const uint32_t pairs[] = {quad & 0x00FF00FF, quad >> 8 & 0x00FF00FF};
        quad_bytes == 4 ? std::memcpy(to + x * to_step, &quad, sizeof(quad))
                        : std::memcpy(to + x * to_step, pairs, sizeof(pairs));
      }
    }
  }

  void PointAtInputs(const Panels::Task& task, const std::byte* input, const std::byte* padding,
                     const std::byte** pointers) const {
    const sdk::Window& window = layer_.window;
    const RowBlock block{.begin = task.pixels.begin, .count = task.pixels.size()};
    if (!layer_.per_sample) input += task.group * plan_.run_bytes;
    ForEachImageRow(
        layer_.output, block, [&](int64_t row, const PixelCursor& first, int64_t count) {
          const std::byte** own = pointers + row;
          const int64_t stride = source_.pixel_stride, step = window.x.stride;
          for (int64_t ky = 0; ky < window.y.taps; ++ky) {
            const int64_t y = layer_.InputPosition(window.y, first.y, ky, source_.height);
            const int64_t width = y < 0 ? 0 : source_.width, start = source_.Offset(first.n, y, 0);
            for (int64_t kx = 0; kx < window.x.taps; ++kx, own += block.count) {
              for (int64_t i = 0, x = window.x.Position(first.x, kx); i < count; ++i, x += step)
                own[i] = x >= 0 && x < width ? input + (start + x * stride) : padding;
            }
          }
        });
  }

  // The terms are worked out as uint32, so that they wrap like the sums.
  void Multiply(const Call& call, const Panels::Task& task, const std::byte* packed, uint32_t zero,
                std::byte* scratch) const {
    alignas(QUERN_ALIGNMENT) int32_t terms[kMaxBytePanelColumns], zeros[kMaxBytePanelColumns];
    alignas(QUERN_ALIGNMENT) float factors[kMaxBytePanelColumns];
    const ByteOperands& operands = plan_.operands;
    const uint32_t* bias =
        operands.scales() ? nullptr : call.tensor<uint32_t>(layer_.epilogue.bias);
    const int64_t width = plan_.tile.strip_columns;
    ByteProduct product{.inputs = plan_.inputs.In(scratch),
                        .taps = plan_.shape.taps,
                        .quads = plan_.quads,
                        .strip_bytes = plan_.strip_bytes,
                        .column_terms = terms,
                        .column_zeros = zeros,
                        .factors = operands.scales() ? factors : nullptr};
    plan_.panels.ForEach(call, task, scratch, [&](sdk::Range columns, const Destination& to) {
      const std::byte* strip =
          packed + (task.group * plan_.strips + columns.begin / width) * plan_.strip_bytes;
      const sdk::Range channels{task.first_channel + columns.begin,
                                task.first_channel + columns.end};
      product.weights = strip + width * 4;
      product.hazards = reinterpret_cast<const uint8_t*>(product.weights + plan_.weight_bytes);
      product.destination = to;
      for (int64_t first = 0; first < to.columns; first += width, strip += plan_.strip_bytes) {
        const auto* sums = reinterpret_cast<const uint32_t*>(strip);
        for (int64_t c = first; c < std::min(first + width, to.columns); ++c) {
          terms[c] =
              static_cast<int32_t>((bias ? bias[channels.begin + c] : 0) - zero * sums[c - first]);
        }
      }
      operands.RightZeros(call, channels, zeros);
      if (operands.scales()) operands.Factors(call, channels, factors);
      if (product.row_terms == nullptr && std::count(zeros, zeros + to.columns, 0) != to.columns)
        product.row_terms = FindRowTerms(product, zero, plan_.row_terms.In(scratch));
      plan_.tile.multiply(product);
    });
  }

  const int32_t* FindRowTerms(const ByteProduct& product, uint32_t zero, int32_t* terms) const {
    const uint32_t zeros = zero * static_cast<uint32_t>(plan_.shape.taps * plan_.shape.depth);
    plan_.tile.sum_rows(product, product.destination.rows, terms);
    for (int32_t& term : std::span(terms, product.destination.rows))
      term = static_cast<int32_t>(static_cast<uint32_t>(term) - zeros);
    return terms;
  }

  const Layer layer_;
  const BytePlan plan_;
  // What the rows are read from, in bytes.
  sdk::Image source_ = layer_.input;
};

}  // namespace

void ByteProducts(const Problem& problem, Candidates& candidates) {
  const std::optional<Layer> layer = ParseByteLayer(problem);
  if (!layer) return;
  // Only the first tile is worth a trial, even where memory limits them all.
  double handicap = 1;
  for (const ByteTile& tile : ByteTiles(ByteOperands(problem).HasCentredWeights())) {
    for (const auto split : {GemmVariant::Split::kColumns, GemmVariant::Split::kRows}) {
      const BytePlan plan(problem, *layer, tile, split);
      candidates.push_back({
          .name = std::format("bytes_{}_by_{}", tile.name,
                              split == GemmVariant::Split::kRows ? "rows" : "columns"),
          .unusable_reason = plan.panels.Objection(),
          .estimated_seconds =
              handicap * plan.panels.EstimateSeconds(plan.Cycles(), plan.packed_bytes()),
          .workspace_bytes = plan.workspace.bytes(),
          .overwritable_inputs = layer->OverwritableInputs(),
          .create = sdk::Factory<ByteGemm>(*layer, plan),
      });
      PackedKernel::Declare(candidates.back(), problem, layer->filter_index, plan.packed_bytes(),
                            std::format("byte strips={} groups={} flipped={}", tile.strip_columns,
                                        plan.shape.groups, layer->flipped));
    }
    handicap = 3;
  }
}

}  // namespace quern::cpu
