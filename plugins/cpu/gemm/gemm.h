// Cuts a matrix product into cache-sized blocks and tasks. Its users differ only in where the
// rows come from.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/gemm/rounded_passes.h"
#include "plugins/cpu/gemm/tile.h"
#include "plugins/sdk/convolution.h"

namespace quern::cpu {

// For each group: [rows, taps * depth] times [taps * depth, columns]. Only the sum may be empty.
struct GemmShape {
  int64_t groups, rows, taps, depth, columns;
  // If not 0, the most that one task takes. It must be a whole number of panels.
  int64_t task_columns = 0;
  // Row r of every group lies in the same few cache lines, so they should run one after another.
  bool groups_share_rows = false;
};

struct GemmVariant {
  // Splitting by rows suits large images. By columns, each thread reads only its own weights.
  enum class Split { kRows, kColumns };

  // The tiles for a matrix of this width, each with every split.
  static std::vector<GemmVariant> For(int64_t columns);
  // Those that round their operands, if a sum of this many terms could gain from that.
  static std::vector<GemmVariant> RoundingFor(int64_t terms, int64_t columns);

  // Such as "implicit_gemm_6x16_by_rows" or "packed_int16_6x16_by_rows".
  std::string Name(std::string_view algorithm) const;

  Tile tile;
  Split split;
  std::optional<Rounding> rounding;
};

// Where the right-hand matrices lie before packing, in elements. The taps here need not be the
// product's, as long as both walk the sum in the same order.
struct WeightLayout {
  Dims group_offsets;
  Dims tap_offsets;
  int64_t depth, depth_stride, column_stride;
};

// One task's rows, for the caller to point at.
struct RowBlock {
  int64_t group, begin, count;
  sdk::Range columns;
  // inputs[tap * count + row], at the group's first channel.
  const float** inputs;
  // At the group's first column.
  float** outputs;
  const float** addends;
  // The worker's own, of the size given to the Gemm.
  float* scratch;
  // All of the worker's scratch, for the Gemm itself.
  std::byte* workspace;
};

// pointers[i] = first + i * step.
template <typename T>
void PointEvenly(T** pointers, int64_t count, std::type_identity_t<T>* first, int64_t step) {
  for (int64_t i = 0; i < count; ++i) pointers[i] = first + i * step;
}

class Gemm {
  struct Nothing {
    void operator()(const RowBlock&, sdk::Range) const {}
  };

 public:
  // Rows that would need more scratch than fits the cache go in smaller blocks.
  Gemm(GemmShape shape, GemmVariant variant, int64_t workers, int64_t scratch_floats_per_row = 0,
       int64_t fixed_scratch_floats = 0);

  int64_t packed_bytes() const { return RoundedOffset(shape_.groups, 0) * int64_t{sizeof(float)}; }
  // Of an algorithm that is built on it.
  uint32_t attributes() const {
    return QUERN_ALGORITHM_REPRODUCIBLE | (rounded_ ? rounded_->rounding().attributes : 0);
  }
  // Equal for two products of one matrix whose packed weights are.
  std::string Packing() const;
  int64_t workspace_bytes() const { return workers_ * scratch_.bytes(); }
  // `fill_cycles` is what pointing at one row costs.
  double EstimateSeconds(double fill_cycles) const;

  // The weights may be float32, float16 or bfloat16. A narrow tile needs its own type.
  void Pack(const Call& call, const void* weights, const WeightLayout& layout, std::byte* packed,
            QuernDataType type = QUERN_FLOAT32) const;

  // One group with one tap and these columns, on the calling thread.
  void PackAlone(const float* matrix, int64_t depth_stride, int64_t column_stride, int64_t columns,
                 std::byte* packed) const;

  // For a tile that does not round, from any source: word(group, column, tap, k) gives four bytes.
  template <typename Word>
  void PackWords(const Call& call, std::byte* packed, Word word) const {
    call.ParallelFor(shape_.groups * panels_, [&](int64_t task, int64_t) {
      auto* panel = reinterpret_cast<uint32_t*>(packed) + PanelOffset(0, task);
      for (int64_t c = 0; c < tile_.columns; ++c) {
        const int64_t column = task % panels_ * tile_.columns + c;
        for (int64_t tap = 0, i = 0; tap < shape_.taps; ++tap) {
          for (int64_t k = 0; k < shape_.depth; ++k, ++i) {
            panel[i * tile_.columns + c] =
                column < shape_.columns ? word(task / panels_, column, tap, k) : 0;
          }
        }
      }
    });
  }

  float PackedWeight(const std::byte* packed, int64_t group, int64_t column, int64_t tap,
                     int64_t k) const {
    const float* panel =
        reinterpret_cast<const float*>(packed) + PanelOffset(group, column / tile_.columns);
    return panel[(tap * shape_.depth + k) * tile_.columns + column % tile_.columns];
  }

  struct Operands {
    const std::byte* packed;
    std::byte* workspace;
    // Null, or one for each column of each group.
    const float* bias = nullptr;
    int64_t bias_group_stride = 0;
    bool has_addends = false;
    sdk::Clamp clamp;
  };
  // fill(block) sets the block's pointers. An output may be its own addend. then(block, columns)
  // follows for a few columns at a time, while those are still in the first-level cache.
  template <typename Fill, typename Then = Nothing>
  void Run(const Call& call, const Operands& operands, Fill fill, Then then = {}) const {
    call.ParallelFor(tasks(), [&](int64_t task, int64_t worker) {
      RunBlock(BlockOf(task, operands.workspace + worker * scratch_.bytes()), operands, fill, then);
    });
  }

  // Some rows and the first columns of the first group, on the calling thread.
  template <typename Fill, typename Then = Nothing>
  void RunAlone(sdk::Range rows, int64_t columns, const Operands& operands, Fill fill,
                Then then = {}) const {
    for (int64_t i = 0, blocks = CeilDiv(rows.size(), block_rows_); i < blocks; ++i) {
      const Share share(rows.size(), blocks, i);
      RunBlock(BlockIn(operands.workspace, 0, rows.begin + share.begin, share.count, {0, columns}),
               operands, fill, then);
    }
  }

 private:
  // A part of the sum: some whole taps, or some terms of one.
  struct Pass {
    int64_t first_tap, taps, offset, depth, first_term;
  };

  template <typename Fill, typename Then>
  void RunBlock(const RowBlock& block, const Operands& operands, Fill& fill, Then& then) const {
    fill(block);
    const auto finish = [&](sdk::Range columns) { then(block, columns); };
    Multiply(block, operands, std::cref(finish));
  }

  int64_t tasks() const { return shape_.groups * column_parts_ * row_blocks_; }
  int64_t PanelOffset(int64_t group, int64_t panel) const {
    return (group * panels_ + panel) * shape_.taps * shape_.depth * tile_.term_floats;
  }
  // Rounded weights follow all the panels.
  int64_t RoundedOffset(int64_t group, int64_t pass) const {
    return PanelOffset(shape_.groups, 0) +
           (rounded_ ? (group * passes_ + pass) * rounded_->pass_floats() : 0);
  }
  Pass PassAt(int64_t index) const;
  template <typename From, typename Convert>
  void PackPanels(const Call& call, const From* weights, const WeightLayout& layout,
                  std::byte* packed, Convert convert) const;
  void RoundPass(int64_t group, int64_t index, int64_t panels, std::byte* packed) const;
  void Refine(bool repeats_staging, bool rounds);
  RowBlock BlockOf(int64_t task, std::byte* scratch) const;
  RowBlock BlockIn(std::byte* scratch, int64_t group, int64_t begin, int64_t count,
                   sdk::Range columns) const;
  void Multiply(const RowBlock& block, const Operands& operands,
                const std::function<void(sdk::Range)>& finish) const;

  GemmShape shape_;
  Tile tile_;
  bool by_rows_;
  int64_t workers_, panels_, row_blocks_, block_rows_, column_parts_;
  // One pass over a row block covers this much of the sum.
  int64_t pass_taps_, pass_depth_, passes_;
  ScratchLayout scratch_;
  Region<const float*> inputs_, addends_;
  Region<float*> outputs_;
  Region<float> caller_scratch_;
  std::optional<RoundedPasses> rounded_;
};

}  // namespace quern::cpu
