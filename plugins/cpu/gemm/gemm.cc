#include "plugins/cpu/gemm/gemm.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <utility>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/common/instruction_set.h"
#include "plugins/sdk/subnormals.h"

namespace quern::cpu {
namespace {

// A pass's panel should stay in a 32 KiB first-level cache, and its rows in the second level.
constexpr int64_t kPassDepth = 256;
static_assert(2 * kPassDepth <= kMaxRoundedTerms);
constexpr int64_t kBlockRows = 108;
constexpr int64_t kScratchFloats = 48 << 10;
// A shorter sum is over before a prefetch would be.
constexpr int64_t kMinPrefetchDepth = 48;
constexpr int64_t kFinishedFloats = 4 << 10;

// `total` cut into equal pieces of at most about `wanted`.
int64_t EvenPiece(int64_t total, int64_t wanted) {
  return std::max<int64_t>(1, CeilDiv(total, std::max<int64_t>(1, (total + wanted / 2) / wanted)));
}

}  // namespace

std::vector<GemmVariant> GemmVariant::For(int64_t columns) {
  std::vector<GemmVariant> variants;
  for (const Tile& tile : TilesFor(columns)) {
    for (Split split : {Split::kRows, Split::kColumns}) variants.push_back({tile, split});
  }
  return variants;
}

std::vector<GemmVariant> GemmVariant::RoundingFor(int64_t terms, int64_t columns) {
  // With fewer of either, rounding the rows takes what the product saves.
  constexpr int64_t kMinTerms = 32, kMinColumns = 17, kWidestPanel = 64;
  if (terms < kMinTerms || columns < kMinColumns) return {};
  std::vector<GemmVariant> variants;
  for (const Tile& tile : TilesFor(columns, kWidestPanel)) {
    if (!variants.empty()) break;
    for (const Rounding& rounding : RoundingsFor(tile)) {
      for (Split split : {Split::kRows, Split::kColumns})
        variants.push_back({tile, split, rounding});
    }
  }
  return variants;
}

std::string GemmVariant::Name(std::string_view algorithm) const {
  return std::format("{}{}{}_{}x{}_by_{}", algorithm, rounding ? "_" : "",
                     rounding ? rounding->name : "", tile.rows, tile.columns,
                     split == Split::kRows ? "rows" : "columns");
}

Gemm::Gemm(GemmShape shape, GemmVariant variant, int64_t workers, int64_t scratch_floats_per_row,
           int64_t fixed_scratch_floats)
    : shape_(shape),
      tile_(variant.tile),
      by_rows_(variant.split == GemmVariant::Split::kRows),
      workers_(workers),
      panels_(CeilDiv(shape.columns, tile_.columns)),
      pass_taps_(EvenPiece(shape.taps, CeilDiv(kPassDepth, std::max<int64_t>(shape.depth, 1)))),
      pass_depth_(EvenPiece(shape.depth, kPassDepth)),
      // An empty sum still takes one pass, for the epilogue.
      passes_(std::max<int64_t>(CeilDiv(shape.taps, pass_taps_) * CeilDiv(shape.depth, pass_depth_),
                                1)) {
  const int64_t floats_per_row = scratch_floats_per_row + 2 * shape.taps + 1;
  const int64_t max_rows = std::clamp(kScratchFloats / floats_per_row, 4 * tile_.rows,
                                      by_rows_ ? kBlockRows : 2 * kBlockRows);
  row_blocks_ = CeilDiv(shape.rows, max_rows);
  if (by_rows_ && shape.groups % workers != 0) {
    row_blocks_ = std::min(RoundUp(row_blocks_, workers), CeilDiv(shape.rows, tile_.rows));
  }
  column_parts_ =
      by_rows_ ? 1 : std::min(panels_, workers == 1 ? 1 : (variant.rounding ? 1 : 2) * workers);
  if (shape.task_columns > 0)
    column_parts_ = std::max(column_parts_, CeilDiv(shape.columns, shape.task_columns));
  if (workers > 1) {
    Refine(/*repeats_staging=*/scratch_floats_per_row > 0 && shape.task_columns == 0,
           variant.rounding.has_value());
  }
  const double task_cycles = Product(shape.rows, shape.taps, shape.depth, shape.columns, 0.5) /
                             Product(row_blocks_, column_parts_, VectorLanes());
  column_parts_ = static_cast<int64_t>(
      std::min(Product(panels_),
               Product(column_parts_, std::max(1.0, std::ceil(task_cycles / kMaxTaskCycles)))));

  const int64_t rows = block_rows_ = CeilDiv(shape.rows, row_blocks_);
  inputs_ = scratch_.Add<const float*>(rows * shape.taps);
  addends_ = scratch_.Add<const float*>(rows);
  outputs_ = scratch_.Add<float*>(rows);
  caller_scratch_ = scratch_.Add<float>(rows * scratch_floats_per_row + fixed_scratch_floats);
  if (variant.rounding) {
    rounded_.emplace(*variant.rounding, tile_,
                     RoundedPasses::Extents{rows, pass_taps_, pass_depth_, panels_}, scratch_);
  }
}

std::string Gemm::Packing() const {
  std::string packing = std::format("panels={}x{}", tile_.columns, tile_.term_floats);
  if (rounded_)
    packing += std::format(" {}={}x{}", rounded_->rounding().name, shape_.taps, shape_.depth);
  return packing;
}

Gemm::Pass Gemm::PassAt(int64_t index) const {
  const int64_t pieces = std::max<int64_t>(CeilDiv(shape_.depth, pass_depth_), 1);
  const int64_t tap = index / pieces * pass_taps_, offset = index % pieces * pass_depth_;
  return {tap, std::min(pass_taps_, shape_.taps - tap), offset,
          std::min(pass_depth_, shape_.depth - offset), tap * shape_.depth + offset};
}

// Cores seldom run at one speed, and with several tasks each the faster takes over from the slower.
void Gemm::Refine(bool repeats_staging, bool rounds) {
  constexpr int64_t kTasksPerWorker = 6, kMinRows = 24;
  constexpr double kMinProducts = 3e5;
  const double products =
      Product(shape_.groups, shape_.rows, shape_.taps, shape_.depth, shape_.columns);
  const auto wanted =
      static_cast<int64_t>(std::min(Product(kTasksPerWorker, workers_), products / kMinProducts));
  if (tasks() >= wanted) return;
  // Each part reads all its rows again, which for a long sum are no longer cached, and rounds
  // them again.
  const int64_t min_columns = rounds ? 192 : shape_.taps * shape_.depth > 2 * kPassDepth ? 80 : 48;
  if (!repeats_staging) {
    const int64_t parts = std::min(
        {CeilDiv(wanted, shape_.groups * row_blocks_), shape_.columns / min_columns, panels_});
    column_parts_ = std::max(column_parts_, by_rows_ ? parts : parts - parts % workers_);
  }
  const int64_t blocks =
      std::min(CeilDiv(wanted, shape_.groups * column_parts_), shape_.rows / kMinRows);
  row_blocks_ = std::max(row_blocks_, by_rows_ ? blocks - blocks % workers_ : blocks);
}

double Gemm::EstimateSeconds(double fill_cycles) const {
  const int64_t vectors = tile_.columns / VectorLanes(), rows = block_rows_;
  const int64_t tiles = CeilDiv(rows, tile_.rows);
  // Two multiply-adds start in a cycle, and each takes four.
  const double step = std::max(Product(rows, vectors, 0.5), Product(tiles, 4));
  const int64_t terms = shape_.taps * shape_.depth;
  const Rounding* rounding = rounded_ ? &rounded_->rounding() : nullptr;
  const double panel = Product(terms, step, rounding ? rounding->cost : 1) +
                       Product(tiles, (rounding ? 45 : 30) * passes_ + 4 * shape_.taps);
  const double arithmetic = Product(shape_.groups, row_blocks_, panels_, panel);
  if (rounding != nullptr) {
    fill_cycles +=
        Product(shape_.taps, CeilDiv(shape_.depth, VectorLanes()), rounding->cycles_per_vector) +
        Product(passes_, 25);
  }
  const double filling = Product(shape_.groups, column_parts_, shape_.rows, fill_cycles);
  // Each thread streams the weights that it needs, and the rows, partly hidden by its arithmetic.
  const int64_t readers = by_rows_ || column_parts_ == 1 ? std::min(workers_, row_blocks_) : 1;
  const double weights =
      Product(PanelOffset(shape_.groups, 0), rounding ? 2 : 4, readers) / kWeightBytesPerCycle;
  const double inputs = Product(shape_.groups, column_parts_, shape_.rows, shape_.depth, 0.25);
  const double cycles = std::max(arithmetic, weights) + 0.2 * std::min(arithmetic, weights);
  return Seconds(cycles + filling + inputs, tasks(), workers_);
}

RowBlock Gemm::BlockOf(int64_t task, std::byte* scratch) const {
  // A thread's tasks are neighbours, so the axis that threads split goes outside.
  const int64_t per_group = row_blocks_ * column_parts_;
  const int64_t group = shape_.groups_share_rows ? task % shape_.groups : task / per_group;
  const int64_t in_group = shape_.groups_share_rows ? task / shape_.groups : task % per_group;
  const Share rows(shape_.rows, row_blocks_,
                   by_rows_ ? in_group / column_parts_ : in_group % row_blocks_);
  const Share panels(panels_, column_parts_,
                     by_rows_ ? in_group % column_parts_ : in_group / row_blocks_);
  return BlockIn(
      scratch, group, rows.begin, rows.count,
      {panels.begin * tile_.columns, std::min(panels.end() * tile_.columns, shape_.columns)});
}

RowBlock Gemm::BlockIn(std::byte* scratch, int64_t group, int64_t begin, int64_t count,
                       sdk::Range columns) const {
  return {group,
          begin,
          count,
          columns,
          inputs_.In(scratch),
          outputs_.In(scratch),
          addends_.In(scratch),
          caller_scratch_.In(scratch),
          scratch};
}

void Gemm::Multiply(const RowBlock& block, const Operands& operands,
                    const std::function<void(sdk::Range)>& finish) const {
  const sdk::FlushSubnormals flush;
  const auto [begin, end] = block.columns;
  const auto* packed = reinterpret_cast<const float*>(operands.packed);
  const float* bias = operands.bias;
  PanelProduct product{.rows = block.count,
                       .bias = bias ? bias + block.group * operands.bias_group_stride : nullptr,
                       .addends = operands.has_addends ? block.addends : nullptr,
                       .outputs = block.outputs,
                       .prefetches_rows = shape_.taps * shape_.depth >= kMinPrefetchDepth};
  // After the last pass the thread goes on to the next columns, or to other rows.
  const bool same_columns = !by_rows_ && block.begin + block.count < shape_.rows;
  const int64_t first_panel = begin / tile_.columns, later_panel = same_columns ? first_panel
                                                                   : end < shape_.columns
                                                                       ? end / tile_.columns
                                                                       : 0;
  struct Place {
    int64_t pass, first_term, panel;
  };
  const auto weights_at = [&](Place place) {
    return packed + PanelOffset(block.group, place.panel) + place.first_term * tile_.term_floats;
  };
  const auto rounded_at = [&](Place place) {
    return packed + RoundedOffset(block.group, place.pass) + rounded_->PanelOffset(place.panel);
  };
  for (int64_t index = 0; index < passes_; ++index) {
    const Pass pass = PassAt(index);
    const bool last = index + 1 == passes_;
    product.inputs = block.inputs + pass.first_tap * block.count;
    product.input_offset = pass.offset;
    product.taps = pass.taps;
    product.depth = pass.depth;
    if (last) product.clamp = operands.clamp;
    std::optional<RoundedPasses::Rows> rows;
    if (rounded_) {
      rows =
          rounded_->RoundRows(product, packed + RoundedOffset(block.group, index), block.workspace);
    }
    const Place next_pass =
        last ? Place{0, 0, later_panel}
             : Place{index + 1, pass.first_term + pass.taps * pass.depth, first_panel};
    Place place{index, pass.first_term, first_panel};
    for (int64_t column = begin, finished = begin; column < end; ++place.panel) {
      product.column = column;
      product.columns = std::min(tile_.columns, end - column);
      column += product.columns;
      const Place next = column < end ? Place{index, pass.first_term, place.panel + 1} : next_pass;
      product.weights = weights_at(place);
      product.next_weights = weights_at(next);
      rows ? rounded_->Multiply(product, *rows, rounded_at(place), rounded_at(next))
           : tile_.multiply(product);
      if (last && (column == end || (column - finished) * block.count >= kFinishedFloats))
        finish({std::exchange(finished, column), column});
    }
    product.bias = nullptr;
    product.addends = block.outputs;
  }
}

}  // namespace quern::cpu
