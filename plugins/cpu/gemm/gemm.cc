#include "plugins/cpu/gemm/gemm.h"

#include <algorithm>
#include <format>
#include <utility>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/common/instruction_set.h"
#include "plugins/cpu/copy/transpose.h"
#include "plugins/sdk/subnormals.h"

namespace quern::cpu {
namespace {

// A pass's panel should stay in a 32 KiB first-level cache, and its rows in the second level.
constexpr int64_t kPassDepth = 256;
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

std::string GemmVariant::Name(std::string_view algorithm) const {
  return std::format("{}_{}x{}_by_{}", algorithm, tile.rows, tile.columns,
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
      pass_depth_(EvenPiece(shape.depth, kPassDepth)) {
  const int64_t floats_per_row = scratch_floats_per_row + 2 * shape.taps + 1;
  const int64_t max_rows = std::clamp(kScratchFloats / floats_per_row, 4 * tile_.rows,
                                      by_rows_ ? kBlockRows : 2 * kBlockRows);
  row_blocks_ = CeilDiv(shape.rows, max_rows);
  if (by_rows_ && shape.groups % workers != 0) {
    row_blocks_ = std::min(RoundUp(row_blocks_, workers), CeilDiv(shape.rows, tile_.rows));
  }
  column_parts_ = by_rows_ ? 1 : std::min(panels_, workers == 1 ? 1 : 2 * workers);
  if (shape.task_columns > 0)
    column_parts_ = std::max(column_parts_, CeilDiv(shape.columns, shape.task_columns));
  if (workers > 1)
    Refine(/*repeats_staging=*/scratch_floats_per_row > 0 && shape.task_columns == 0);

  const int64_t rows = block_rows_ = CeilDiv(shape.rows, row_blocks_);
  inputs_ = scratch_.Add<const float*>(rows * shape.taps);
  addends_ = scratch_.Add<const float*>(rows);
  outputs_ = scratch_.Add<float*>(rows);
  caller_scratch_ = scratch_.Add<float>(rows * scratch_floats_per_row + fixed_scratch_floats);
}

// Cores seldom run at one speed, and with several tasks each the faster takes over from the slower.
void Gemm::Refine(bool repeats_staging) {
  constexpr int64_t kTasksPerWorker = 6, kMinRows = 24;
  constexpr double kMinProducts = 3e5;
  const double products =
      Product(shape_.groups, shape_.rows, shape_.taps, shape_.depth, shape_.columns);
  const auto wanted =
      static_cast<int64_t>(std::min(Product(kTasksPerWorker, workers_), products / kMinProducts));
  if (tasks() >= wanted) return;
  // Each part reads all its rows again, which for a long sum are no longer cached.
  const int64_t min_columns = shape_.taps * shape_.depth > 2 * kPassDepth ? 80 : 48;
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
  const int64_t passes = CeilDiv(shape_.taps, pass_taps_) * CeilDiv(shape_.depth, pass_depth_);
  const double panel =
      Product(shape_.taps, shape_.depth, step) + Product(tiles, 30 * passes + 4 * shape_.taps);
  const double arithmetic = Product(shape_.groups, row_blocks_, panels_, panel);
  const double filling = Product(shape_.groups, column_parts_, shape_.rows, fill_cycles);
  // Each thread streams the weights that it needs, and the rows, partly hidden by its arithmetic.
  const int64_t readers = by_rows_ || column_parts_ == 1 ? std::min(workers_, row_blocks_) : 1;
  const double weights = Product(packed_bytes(), readers) / kWeightBytesPerCycle;
  const double inputs = Product(shape_.groups, column_parts_, shape_.rows, shape_.depth, 0.25);
  const double cycles = std::max(arithmetic, weights) + 0.2 * std::min(arithmetic, weights);
  return Seconds(cycles + filling + inputs, tasks(), workers_);
}

void Gemm::Pack(const Call& call, const float* weights, const WeightLayout& layout,
                std::byte* packed) const {
  call.ParallelFor(shape_.groups * panels_, [&](int64_t task, int64_t) {
    const int64_t group = task / panels_, first_column = task % panels_ * tile_.columns;
    const int64_t columns = std::min(tile_.columns, shape_.columns - first_column);
    const float* source =
        weights + layout.group_offsets[group] + first_column * layout.column_stride;
    float* panel = reinterpret_cast<float*>(packed) + PanelOffset(0, task);
    for (int64_t k = 0; k < layout.depth; ++k) {
      for (int64_t tap = 0; tap < std::ssize(layout.tap_offsets); ++tap) {
        const float* from = source + layout.tap_offsets[tap] + k * layout.depth_stride;
        float* to = panel + (tap * layout.depth + k) * tile_.columns;
        for (int64_t c = 0; c < columns; ++c) to[c] = from[c * layout.column_stride];
        std::fill(to + columns, to + tile_.columns, 0.0F);
      }
    }
  });
}

void Gemm::PackAlone(const float* matrix, int64_t depth_stride, int64_t column_stride,
                     int64_t columns, std::byte* packed) const {
  auto* panel = reinterpret_cast<float*>(packed);
  if (column_stride == 1)
    return tile_.pack(matrix, depth_stride, shape_.depth, columns, panel, PanelOffset(0, 1));
  for (int64_t first = 0; first < columns; first += tile_.columns, panel += PanelOffset(0, 1)) {
    const int64_t width = std::min(tile_.columns, columns - first);
    const float* source = matrix + first * column_stride;
    if (width < tile_.columns) std::fill_n(panel, PanelOffset(0, 1), 0.0F);
    if (depth_stride == 1) {
      Transpose(source, column_stride, width, shape_.depth, panel, tile_.columns);
      continue;
    }
    for (int64_t k = 0; k < shape_.depth; ++k) {
      for (int64_t c = 0; c < width; ++c)
        panel[k * tile_.columns + c] = source[k * depth_stride + c * column_stride];
    }
  }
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
          caller_scratch_.In(scratch)};
}

void Gemm::Multiply(const RowBlock& block, const Operands& operands,
                    const std::function<void(sdk::Range)>& finish) const {
  const sdk::FlushSubnormals flush;
  const auto [begin, end] = block.columns;
  const int64_t panel_floats = PanelOffset(0, 1);
  const float* first_panel = reinterpret_cast<const float*>(operands.packed) +
                             PanelOffset(block.group, begin / tile_.columns);
  const float* bias = operands.bias;
  PanelProduct product{.rows = block.count,
                       .bias = bias ? bias + block.group * operands.bias_group_stride : nullptr,
                       .addends = operands.has_addends ? block.addends : nullptr,
                       .outputs = block.outputs,
                       .prefetches_rows = shape_.taps * shape_.depth >= kMinPrefetchDepth};
  // An empty sum still takes one pass, for the epilogue.
  int64_t tap = 0, k = 0;
  do {
    product.inputs = block.inputs + tap * block.count;
    product.input_offset = k;
    product.taps = std::min(pass_taps_, shape_.taps - tap);
    product.depth = std::min(pass_depth_, shape_.depth - k);
    product.weights = first_panel + (tap * shape_.depth + k) * tile_.columns;
    k += product.depth;
    if (k == shape_.depth) {
      k = 0;
      tap += product.taps;
    }
    const bool last = tap == shape_.taps;
    if (last) product.clamp = operands.clamp;
    // After the last pass the thread goes on to the next columns, or to other rows.
    const bool same_columns = !by_rows_ && block.begin + block.count < shape_.rows;
    const int64_t next_panel = (same_columns           ? begin
                                : end < shape_.columns ? end
                                                       : 0) /
                               tile_.columns;
    const float* next_pass = last ? reinterpret_cast<const float*>(operands.packed) +
                                        PanelOffset(block.group, next_panel)
                                  : first_panel + (tap * shape_.depth + k) * tile_.columns;
    for (int64_t column = begin, finished = begin; column < end;) {
      product.column = column;
      product.columns = std::min(tile_.columns, end - column);
      column += product.columns;
      product.next_weights = column < end ? product.weights + panel_floats : next_pass;
      tile_.multiply(product);
      product.weights = product.next_weights;
      if (last && (column == end || (column - finished) * block.count >= kFinishedFloats))
        finish({std::exchange(finished, column), column});
    }
    product.bias = nullptr;
    product.addends = block.outputs;
  } while (tap < shape_.taps);
}

}  // namespace quern::cpu
