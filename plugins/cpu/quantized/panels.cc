#include "plugins/cpu/quantized/panels.h"

#include <cmath>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/convolution/gemm_convolution.h"

namespace quern::cpu {

Panels::Panels(const Problem& problem, const Layer& layer, const Options& options,
               ScratchLayout& scratch)
    : layer_(layer),
      options_(options),
      by_rows_(options.split == GemmVariant::Split::kRows),
      sums_are_floats_(problem.tensors[problem.operations[0].outputs[0]].is_float()),
      output_bytes_(sdk::ElementBytes(problem.output().data_type)) {
  // Cores seldom run at one speed, and with several tasks each the faster takes over.
  constexpr double kMinTaskCycles = 4000;
  constexpr int64_t kTasksPerWorker = 6;
  const GemmShape shape = ProductShape(layer, 1, 1);
  const int64_t workers = layer.workers, units = CeilDiv(shape.columns, options.unit_columns);
  groups_ = shape.groups;
  rows_ = shape.rows;
  row_blocks_ = CeilDiv(rows_, options.max_rows);
  column_parts_ = 1;
  const auto worthwhile = static_cast<int64_t>(
      std::min(options.cycles / kMinTaskCycles, Product(kTasksPerWorker, workers)));
  if (workers > 1 && worthwhile > groups_) {
    const int64_t wanted = worthwhile / groups_, tiles = CeilDiv(rows_, options.tile_rows);
    if (by_rows_) row_blocks_ = std::min(RoundUp(row_blocks_, workers), tiles);
    // Whole panels are faster than narrow ones, unless a worker would have nothing to do.
    const int64_t parts =
        std::min(wanted / (by_rows_ ? row_blocks_ : 1), units / options.panel_units);
    column_parts_ = by_rows_ ? parts : RoundUp(std::max<int64_t>(parts, 1), workers);
    column_parts_ = std::clamp<int64_t>(column_parts_, 1, units);
    if (tasks() < workers) row_blocks_ = std::min(CeilDiv(workers, groups_ * column_parts_), tiles);
  }
  const double task_cycles = options.cycles / Product(tasks());
  if (task_cycles > kMaxTaskCycles) {
    column_parts_ = static_cast<int64_t>(
        std::min(Product(units), Product(column_parts_, std::ceil(task_cycles / kMaxTaskCycles))));
  }
  output_offsets_ = scratch.Add<int64_t>(task_rows());
  addend_offsets_ = scratch.Add<int64_t>(task_rows());
  outputs_ = scratch.Add<float*>(task_rows());
  addends_ = scratch.Add<const float*>(task_rows());
  sums_ = scratch.Add<float>(layer.tail.empty() ? 0 : task_rows() * panel_columns());
}

std::string Panels::Objection() const {
  if (!layer_.output.IsChannelsLast() || !layer_.tail.HasContiguousChannels() ||
      (layer_.epilogue.addend >= 0 && !layer_.addend.IsChannelsLast())) {
    return "needs contiguous output channels";
  }
  const bool has_rows = layer_.workers > 1 && rows_ >= 4 * options_.tile_rows * layer_.workers;
  return by_rows_ && !has_rows ? "needs more rows and threads" : "";
}

double Panels::EstimateSeconds(double cycles, int64_t weight_bytes) const {
  const int64_t readers =
      by_rows_ || column_parts_ == 1 ? std::min(layer_.workers, row_blocks_) : 1;
  const double weights = Product(weight_bytes, readers) / kWeightBytesPerCycle;
  const double inputs = Product(column_parts_, layer_.input.pixels(), layer_.input.channels, 0.1);
  return Seconds(std::max(cycles, weights) + 0.2 * std::min(cycles, weights) + inputs, tasks(),
                 layer_.workers);
}

Panels::Task Panels::At(int64_t index) const {
  // A thread's tasks are neighbours, so the axis that threads split goes outside.
  const int64_t group = index / (row_blocks_ * column_parts_),
                own = index % (row_blocks_ * column_parts_);
  const Share rows(rows_, row_blocks_, by_rows_ ? own / column_parts_ : own % row_blocks_);
  const Share units(CeilDiv(layer_.group_outputs(), options_.unit_columns), column_parts_,
                    by_rows_ ? own % column_parts_ : own / row_blocks_);
  const int64_t first = layer_.per_sample ? group * rows_ : 0;
  return {group,
          {first + rows.begin, first + rows.end()},
          InColumns(units, {0, layer_.group_outputs()}),
          layer_.per_sample ? 0 : group * layer_.group_outputs()};
}

void Panels::FindRows(const Task& task, std::byte* scratch) const {
  PixelCursor pixel(layer_.output, task.pixels.begin);
  for (int64_t row = 0; row < task.pixels.size(); ++row, pixel.Advance()) {
    output_offsets_.In(scratch)[row] = layer_.output.Offset(pixel.n, pixel.y, pixel.x);
    addend_offsets_.In(scratch)[row] = layer_.addend.Offset(pixel.n, pixel.y, pixel.x);
  }
}

Destination Panels::Point(const Call& call, int64_t rows, sdk::Range channels,
                          std::byte* scratch) const {
  const auto point = [&](auto** pointers, auto* first, const int64_t* offsets) {
    for (int64_t row = 0; row < rows; ++row) pointers[row] = first + offsets[row] + channels.begin;
  };
  float** outputs = outputs_.In(scratch);
  if (layer_.tail.empty()) {
    point(outputs, call.tensor(layer_.output_index), output_offsets_.In(scratch));
  } else {
    PointEvenly(outputs, rows, sums_.In(scratch), channels.size());
  }
  const float *bias = sums_are_floats_ ? call.tensor(layer_.epilogue.bias) : nullptr,
              *addend = call.tensor(layer_.epilogue.addend);
  if (addend != nullptr) point(addends_.In(scratch), addend, addend_offsets_.In(scratch));
  return {.rows = rows,
          .columns = channels.size(),
          .outputs = outputs,
          .bias = bias ? bias + channels.begin : nullptr,
          .addends = addend ? addends_.In(scratch) : nullptr,
          .clamp = layer_.epilogue.clamp};
}

void Panels::ApplyTail(const Call& call, sdk::Range pixels, sdk::Range channels,
                       std::byte* scratch) const {
  const int64_t* offsets = output_offsets_.In(scratch);
  for (int64_t begin = 0, end = 0; begin < pixels.size(); begin = end) {
    end = begin + 1;
    const int64_t stride = end < pixels.size() ? offsets[end] - offsets[begin] : 0;
    while (end < pixels.size() && offsets[end] - offsets[end - 1] == stride) ++end;
    std::byte* first = call.tensor<std::byte>(layer_.output_index) +
                       (offsets[begin] + channels.begin) * output_bytes_;
    layer_.tail.Apply(call, {pixels.begin + begin, pixels.begin + end}, channels,
                      Rows::Of(sums_.In(scratch) + begin * channels.size(), channels.size()),
                      {first, stride * output_bytes_, output_bytes_});
  }
}

}  // namespace quern::cpu
