// BlockMatMul. Its weights stay as small as they came, in one packing that all the methods share.
#include <cstring>
#include <format>
#include <utility>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/convolution/gemm_convolution.h"
#include "plugins/cpu/quantized/block_tile.h"
#include "plugins/cpu/quantized/operands.h"
#include "plugins/cpu/quantized/panels.h"
#include "plugins/sdk/subnormals.h"

namespace quern::cpu {
namespace {

// Packs the weights, and says where they lie.
class BlockStrips {
 public:
  BlockStrips(const BlockOperands& operands, int64_t width)
      : operands_(operands),
        width_(width),
        format_{std::max<int64_t>(operands.bits, 4), operands.block_terms, operands.scales.shape[1],
                ZerosOf(operands)} {}

  const BlockFormat& format() const { return format_; }
  int64_t depth() const { return operands_.depth; }
  int64_t width() const { return width_; }
  int64_t count() const { return CeilDiv(operands_.weights.shape[0], width_); }
  int64_t strip_bytes() const { return format_.blocks * format_.BlockBytes(width_); }
  int64_t bytes() const { return count() * strip_bytes(); }
  int64_t OffsetOf(int64_t column) const { return column / width_ * strip_bytes(); }

  void Pack(const Call& call, std::byte* packed) const {
    call.ParallelFor(count(), [&](int64_t strip, int64_t) {
      const int64_t columns = std::min(width_, operands_.weights.shape[0] - strip * width_);
      std::byte* to = packed + strip * strip_bytes();
      if (columns < width_) std::memset(to, 0, strip_bytes());
      for (int64_t block = 0; block < format_.blocks; ++block, to += format_.BlockBytes(width_)) {
        for (int64_t c = 0; c < columns; ++c) PackBlock(call, strip * width_ + c, block, c, to);
      }
    });
  }

 private:
  static BlockFormat::Zeros ZerosOf(const BlockOperands& operands) {
    using enum BlockFormat::Zeros;
    // Two bits are kept in four, whose range has another middle.
    if (!operands.zeros) return operands.bits == 2 ? kBytes : kAbsent;
    return operands.zeros->is_float() ? kFloats : kBytes;
  }

  void PackBlock(const Call& call, int64_t column, int64_t block, int64_t lane,
                 std::byte* to) const {
    for (int64_t i = 0, term = block * format_.terms; i < format_.words();
         ++i, term += 32 / format_.bits) {
      reinterpret_cast<uint32_t*>(to)[i * width_ + lane] = Word(call, column, term);
    }
    reinterpret_cast<float*>(to + format_.ScalesOffset(width_))[lane] =
        operands_.Scale(call, column, block);
    std::byte* zeros = to + format_.ZerosOffset(width_);
    const float zero = operands_.Zero(call, column, block);
    if (format_.zeros == BlockFormat::Zeros::kFloats) reinterpret_cast<float*>(zeros)[lane] = zero;
    if (format_.zeros == BlockFormat::Zeros::kBytes)
      reinterpret_cast<uint8_t*>(zeros)[lane] = static_cast<uint8_t>(zero);
  }

  uint32_t Word(const Call& call, int64_t column, int64_t term) const {
    const sdk::Tensor& weights = operands_.weights;
    uint32_t word = 0;
    if (operands_.packed && operands_.bits != 2 && weights.data_type == QUERN_UINT8 &&
        weights.strides[1] == 1) {
      std::memcpy(&word,
                  call.tensor<uint8_t>(BlockOperands::kWeights) + column * weights.strides[0] +
                      term * format_.bits / 8,
                  sizeof(word));
      return format_.bits == 8 ? word : OnePerByte(word & 0xFFFF) | OnePerByte(word >> 16) << 4;
    }
    for (int64_t i = 0, count = std::min(32 / format_.bits, depth() - term); i < count; ++i)
      word |= operands_.Code(call, column, term + i) << (i % 4 * 8 + i / 4 * 4);
    return word;
  }

  static uint32_t OnePerByte(uint32_t nibbles) {
    const uint32_t pairs = (nibbles | nibbles << 8) & 0x00FF00FF;
    return (pairs | pairs << 4) & 0x0F0F0F0F;
  }

  BlockOperands operands_;
  int64_t width_;
  BlockFormat format_;
};

// Multiplies straight from the packed weights, which suits few rows, and int8 ones.
class StraightBlockGemm : public PackedKernel {
 public:
  StraightBlockGemm(const Problem& problem, const Layer& layer, const BlockStrips& strips,
                    const BlockTile& tile)
      : input_(layer.input),
        strips_(strips),
        tile_(tile),
        row_bytes_(strips.format().blocks *
                   (strips.format().terms * tile.term_bytes + tile.block_bytes)),
        panels_(problem, layer,
                {.tile_rows = tile.rows,
                 .max_rows = 22 * tile.rows,
                 .unit_columns = tile.strip_columns,
                 .panel_units = input_.pixels() <= tile.rows ? tile.strips : 2,
                 .split = GemmVariant::Split::kColumns,
                 .cycles = Cycles() + Product(strips.bytes()) / kWeightBytesPerCycle},
                scratch_),
        workers_(workspace_.Add<std::byte>(layer.workers * scratch_.bytes())),
        staged_(workspace_.Add<std::byte>(input_.pixels() * row_bytes_)) {}

  const Panels& panels() const { return panels_; }
  int64_t workspace_bytes() const { return workspace_.bytes(); }
  double Cycles() const {
    return Product(input_.pixels(), strips_.depth(), 2 * strips_.count(), tile_.cycles);
  }

 private:
  void PackInto(const Call& call, std::byte* packed) const override { strips_.Pack(call, packed); }

  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override {
    constexpr int64_t kTaskTerms = 8 << 10;
    std::byte* staged = staged_.In(workspace);
    const int64_t rows = input_.pixels(), step = CeilDiv(kTaskTerms, strips_.depth());
    call.ParallelFor(CeilDiv(rows, step), [&](int64_t task, int64_t) {
      PixelCursor at(input_, task * step);
      for (int64_t row = task * step; row < std::min(rows, (task + 1) * step);
           ++row, at.Advance()) {
        tile_.stage(call.tensor(BlockOperands::kLeft) + input_.Offset(at.n, at.y, at.x),
                    strips_.depth(), strips_.format(), staged + row * row_bytes_);
      }
    });
    sdk::ParallelForProducts(call, panels_.tasks(), [&](int64_t index, int64_t worker) {
      const Panels::Task task = panels_.At(index);
      panels_.ForEach(call, task, workers_.In(workspace) + worker * scratch_.bytes(),
                      [&](sdk::Range columns, const Destination& to) {
                        tile_.multiply({.format = strips_.format(),
                                        .inputs = staged + task.pixels.begin * row_bytes_,
                                        .row_bytes = row_bytes_,
                                        .weights = packed + strips_.OffsetOf(columns.begin),
                                        .strip_bytes = strips_.strip_bytes(),
                                        .destination = to});
                      });
    });
  }

  sdk::Image input_;
  BlockStrips strips_;
  BlockTile tile_;
  int64_t row_bytes_;
  ScratchLayout scratch_, workspace_;
  Panels panels_;
  Region<std::byte> workers_, staged_;
};

// Expands a piece of a panel to floats in the cache, and runs many rows past it.
class ExpandingBlockGemm : public PackedKernel {
 public:
  ExpandingBlockGemm(const Problem& problem, const Layer& layer, const BlockStrips& strips,
                     const Tile& tile)
      : input_(layer.input),
        workers_(layer.workers),
        strips_(strips),
        tile_(tile),
        pass_terms_(RoundUp(CeilDiv(strips.depth(), CeilDiv(strips.depth(), kMaxPassTerms)), 8)),
        panels_(problem, layer,
                {.tile_rows = tile.rows,
                 .max_rows = 44 * tile.rows,
                 .unit_columns = tile.columns,
                 .panel_units = 1,
                 .split = GemmVariant::Split::kColumns,
                 .cycles = Cycles()},
                scratch_),
        inputs_(scratch_.Add<const float*>(panels_.task_rows())),
        expanded_(scratch_.Add<float>(pass_terms_ * tile.columns)) {}

  const Panels& panels() const { return panels_; }
  int64_t workspace_bytes() const { return workers_ * scratch_.bytes(); }
  double Cycles() const {
    return Product(Product(input_.pixels(), 0.5) + 3, strips_.depth(), 2 * strips_.count());
  }

 private:
  static constexpr int64_t kMaxPassTerms = 256;

  void PackInto(const Call& call, std::byte* packed) const override { strips_.Pack(call, packed); }

  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override {
    sdk::ParallelForProducts(call, panels_.tasks(), [&](int64_t index, int64_t worker) {
      std::byte* scratch = workspace + worker * scratch_.bytes();
      const Panels::Task task = panels_.At(index);
      PixelCursor at(input_, task.pixels.begin);
      for (int64_t row = 0; row < task.pixels.size(); ++row, at.Advance()) {
        inputs_.In(scratch)[row] =
            call.tensor(BlockOperands::kLeft) + input_.Offset(at.n, at.y, at.x);
      }
      panels_.ForEach(call, task, scratch, [&](sdk::Range columns, const Destination& to) {
        MultiplyPanel(packed + strips_.OffsetOf(columns.begin), to, scratch);
      });
    });
  }

  void MultiplyPanel(const std::byte* weights, const Destination& to, std::byte* scratch) const {
    float* expanded = expanded_.In(scratch);
    // The lanes of a narrow panel that no strip fills are multiplied too.
    if (to.columns < tile_.columns) std::fill_n(expanded, pass_terms_ * tile_.columns, 0.0F);
    PanelProduct product{
        .rows = to.rows,
        .inputs = inputs_.In(scratch),
        .taps = 1,
        .weights = expanded,
        .next_weights = reinterpret_cast<const float*>(weights + strips_.OffsetOf(tile_.columns)),
        .columns = to.columns,
        .bias = to.bias,
        .addends = to.addends,
        .outputs = to.outputs,
        .prefetches_rows = true};
    for (int64_t first = 0; first < strips_.depth(); first += pass_terms_) {
      product.input_offset = first;
      product.depth = std::min(pass_terms_, strips_.depth() - first);
      for (int64_t c = 0; c < to.columns; c += strips_.width()) {
        ExpandStrip(strips_.format(), weights + strips_.OffsetOf(c), first, product.depth,
                    expanded + c, tile_.columns);
      }
      if (first + product.depth == strips_.depth()) product.clamp = to.clamp;
      tile_.multiply(product);
      product.bias = nullptr;
      product.addends = to.outputs;
    }
  }

  sdk::Image input_;
  int64_t workers_;
  BlockStrips strips_;
  Tile tile_;
  int64_t pass_terms_;
  ScratchLayout scratch_;
  Panels panels_;
  Region<const float*> inputs_;
  Region<float> expanded_;
};

// The weights are packed at each run unless their scales and zero points are constant too.
void DeclareBlockPacking(Candidate& candidate, const Problem& problem, const BlockStrips& strips) {
  const auto inputs = std::span(problem.operations[0].inputs).subspan(1);
  const auto variable =
      std::ranges::find_if(inputs, [&](uint32_t i) { return !problem.tensors[i].constant; });
  PackedKernel::Declare(candidate, problem, variable == inputs.end() ? inputs[0] : *variable,
                        strips.bytes(), std::format("block strips={}", strips.width()));
  if (variable != inputs.end()) return;
  for (uint32_t input : inputs) candidate.packed_inputs |= uint64_t{1} << input;
}

}  // namespace

void BlockProducts(const Problem& problem, Candidates& candidates) {
  const std::optional<BlockOperands> operands = BlockOperands::Parse(problem);
  if (!operands) return;
  const std::optional<Layer> layer = ParseProductAsLayer(WithPlainProduct(problem, *operands));
  if (!layer) return;
  const BlockTile direct = FloatBlockTile();
  const BlockStrips strips(*operands, direct.strip_columns);
  const auto add = [&]<typename K>(std::string_view name, const K& kernel, double handicap) {
    candidates.push_back({
        .name = std::format("blocks_{}", name),
        .category = QUERN_CATEGORY_MATMUL,
        .unusable_reason =
            layer->input.IsChannelsLast() ? kernel.panels().Objection() : "needs contiguous rows",
        .estimated_seconds =
            handicap * kernel.panels().EstimateSeconds(kernel.Cycles(), strips.bytes()),
        .workspace_bytes = kernel.workspace_bytes(),
        .overwritable_inputs = layer->OverwritableInputs(),
        .create = sdk::Factory<K>(kernel),
    });
    DeclareBlockPacking(candidates.back(), problem, strips);
  };
  if (operands->rounds_left) {
    // Only the first tile is worth a trial, even where memory limits them all.
    for (double handicap = 1; const BlockTile& tile : IntegerBlockTiles())
      add(tile.name, StraightBlockGemm(problem, *layer, strips, tile), std::exchange(handicap, 3));
    return;
  }
  add(direct.name, StraightBlockGemm(problem, *layer, strips, direct), 1);
  // The best tile for a wide matrix has whole strips on every instruction set.
  const Tile tile = TilesFor(2 * strips.width(), 2 * strips.width())[0];
  add("expanded", ExpandingBlockGemm(problem, *layer, strips, tile), 1);
}

}  // namespace quern::cpu
