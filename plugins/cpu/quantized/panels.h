// What the quantized products share: how they are cut into tasks and panels, and where sums go.
#pragma once

#include <string>

#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/convolution/layer.h"
#include "plugins/cpu/gemm/gemm.h"
#include "plugins/cpu/quantized/destination.h"

namespace quern::cpu {

class Panels {
 public:
  struct Options {
    int64_t tile_rows, max_rows;
    // Tasks and panels begin at multiples of `unit_columns`, and a panel has up to `panel_units`.
    int64_t unit_columns, panel_units;
    GemmVariant::Split split;
    // Of the whole product, on one core.
    double cycles;
  };
  struct Task {
    // Of the packed weights. With a filter for each sample, each sample is a group.
    int64_t group;
    // These count over the batch.
    sdk::Range pixels;
    // These count within the group, whose first is the output's `first_channel`.
    sdk::Range columns;
    int64_t first_channel;
  };

  // It adds what each worker needs to `scratch`.
  Panels(const Problem& problem, const Layer& layer, const Options& options,
         ScratchLayout& scratch);

  int64_t tasks() const { return groups_ * row_blocks_ * column_parts_; }
  // The most that a task has.
  int64_t task_rows() const { return CeilDiv(rows_, row_blocks_); }
  // Why it cannot write this layer's output or split its work this way, or empty.
  std::string Objection() const;
  // Given the cycles that one core would take for the arithmetic.
  double EstimateSeconds(double cycles, int64_t weight_bytes) const;

  Task At(int64_t index) const;

  // Calls multiply(columns, destination) for each panel, and then applies the layer's tail.
  template <typename Multiply>
  void ForEach(const Call& call, const Task& task, std::byte* scratch, Multiply multiply) const {
    FindRows(task, scratch);
    const int64_t units = CeilDiv(task.columns.size(), options_.unit_columns),
                  panels = CeilDiv(units, options_.panel_units);
    for (int64_t i = 0; i < panels; ++i) {
      const sdk::Range columns = InColumns(Share(units, panels, i), task.columns);
      const sdk::Range channels{task.first_channel + columns.begin,
                                task.first_channel + columns.end};
      multiply(columns, Point(call, task.pixels.size(), channels, scratch));
      if (!layer_.tail.empty()) ApplyTail(call, task.pixels, channels, scratch);
    }
  }

 private:
  int64_t panel_columns() const { return options_.unit_columns * options_.panel_units; }
  sdk::Range InColumns(Share units, sdk::Range whole) const {
    return {whole.begin + units.begin * options_.unit_columns,
            std::min(whole.end, whole.begin + units.end() * options_.unit_columns)};
  }
  void FindRows(const Task& task, std::byte* scratch) const;
  Destination Point(const Call& call, int64_t rows, sdk::Range channels, std::byte* scratch) const;
  void ApplyTail(const Call& call, sdk::Range pixels, sdk::Range channels,
                 std::byte* scratch) const;

  Layer layer_;
  Options options_;
  bool by_rows_, sums_are_floats_;
  int64_t output_bytes_, groups_, rows_, row_blocks_, column_parts_;
  Region<int64_t> output_offsets_, addend_offsets_;
  Region<float*> outputs_;
  Region<const float*> addends_;
  // They wait here for a tail.
  Region<float> sums_;
};

}  // namespace quern::cpu
