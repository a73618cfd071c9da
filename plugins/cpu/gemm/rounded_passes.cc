#include "plugins/cpu/gemm/rounded_passes.h"

#include <algorithm>
#include <cmath>

#include "plugins/cpu/gemm/gemm.h"

namespace quern::cpu {
namespace {

// Whole cache lines, with room for the vectors that rounding writes past the end.
int64_t WithSlack(int64_t floats) { return RoundUp(floats + kRoundingSlack, 16); }

}  // namespace

RoundedPasses::RoundedPasses(const Rounding& rounding, const Tile& tile, Extents extents,
                             ScratchLayout& scratch)
    : rounding_(rounding),
      tile_(tile),
      panels_(extents.panels),
      factor_floats_(WithSlack(extents.taps * extents.depth)),
      panel_floats_((1 + CeilDiv(extents.taps * extents.depth, 2)) * tile.columns),
      row_floats_(RoundUp(CeilDiv(extents.taps * extents.depth, 2), 16)),
      // What is written past a row is overwritten by the next.
      pairs_(scratch.Add<float>(WithSlack(extents.rows * row_floats_))),
      scales_(scratch.Add<float>(extents.rows)),
      rounded_(extents.rows, 1, scratch),
      others_(extents.rows, extents.taps, scratch) {}

void RoundedPasses::Pack(const float* weights, int64_t panel_floats, int64_t panels, int64_t terms,
                         float* pass) const {
  // The host may store packed weights, gaps included.
  std::fill_n(pass, pass_floats(), 0.0F);
  rounding_.round_weights({.panels = weights,
                           .panel_floats = panel_floats,
                           .panel_count = panels,
                           .panel_columns = tile_.columns,
                           .terms = terms,
                           .factors = pass,
                           .rounded = pass + PanelOffset(0),
                           .rounded_floats = panel_floats_});
}

RoundedPasses::Rows RoundedPasses::RoundRows(const PanelProduct& product, const float* pass,
                                             std::byte* scratch) const {
  float* scales = scales_.In(scratch);
  rounding_.round_rows(product, pass, {pairs_.In(scratch), row_floats_, scales});
  PointEvenly(rounded_.inputs.In(scratch), product.rows, pairs_.In(scratch), row_floats_);
  Rows rows{product, product};
  rows.rounded.inputs = rounded_.inputs.In(scratch);
  rows.rounded.input_offset = 0;
  rows.rounded.taps = 1;
  rows.rounded.depth = CeilDiv(product.taps * product.depth, 2);
  rows.rounded.row_scales = scales;
  rows.others.rows =
      std::count_if(scales, scales + product.rows, [](float scale) { return std::isnan(scale); });
  if (rows.others.rows > 0) SetUnsuitedRowsApart(product, rows, scratch);
  return rows;
}

void RoundedPasses::SetUnsuitedRowsApart(const PanelProduct& product, Rows& rows,
                                         std::byte* scratch) const {
  float* scales = scales_.In(scratch);
  const float **pairs = rounded_.inputs.In(scratch), **inputs = others_.inputs.In(scratch);
  for (int64_t row = 0, rounded = 0, others = 0; row < product.rows; ++row) {
    const bool suits = !std::isnan(scales[row]);
    const List& list = suits ? rounded_ : others_;
    const int64_t place = suits ? rounded++ : others++;
    list.outputs.In(scratch)[place] = product.outputs[row];
    if (product.addends != nullptr) list.addends.In(scratch)[place] = product.addends[row];
    if (suits) {
      scales[place] = scales[row];
      pairs[place] = pairs[row];
      continue;
    }
    for (int64_t tap = 0; tap < product.taps; ++tap)
      inputs[tap * rows.others.rows + place] = product.inputs[tap * product.rows + row];
  }
  rows.rounded.rows -= rows.others.rows;
  for (auto [own, list] : {std::pair(&rows.rounded, &rounded_), {&rows.others, &others_}}) {
    own->inputs = list->inputs.In(scratch);
    own->outputs = list->outputs.In(scratch);
    if (product.addends != nullptr) own->addends = list->addends.In(scratch);
  }
}

void RoundedPasses::Multiply(const PanelProduct& product, Rows& rows, const float* panel,
                             const float* next) const {
  if (std::isnan(panel[0])) return tile_.multiply(product);
  rows.rounded.column = rows.others.column = product.column;
  rows.rounded.columns = rows.others.columns = product.columns;
  rows.rounded.column_scales = panel;
  rows.rounded.weights = panel + tile_.columns;
  rows.rounded.next_weights = next;
  rows.others.weights = product.weights;
  rows.others.next_weights = product.next_weights;
  if (rows.rounded.rows > 0) rounding_.multiply(rows.rounded);
  if (rows.others.rows > 0) tile_.multiply(rows.others);
}

}  // namespace quern::cpu
