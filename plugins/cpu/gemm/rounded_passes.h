// Runs the passes of a product through a Rounding. The float32 weights are kept beside the rounded
// ones, for the rows and panels that do not suit it, and are otherwise never read.
#pragma once

#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/gemm/rounding.h"

namespace quern::cpu {

class RoundedPasses {
 public:
  // The most that a pass has of each.
  struct Extents {
    int64_t rows, taps, depth, panels;
  };
  // The rows of one pass, in two lists.
  struct Rows {
    PanelProduct rounded, others;
  };

  // It adds what each worker needs to `scratch`.
  RoundedPasses(const Rounding& rounding, const Tile& tile, Extents extents,
                ScratchLayout& scratch);

  const Rounding& rounding() const { return rounding_; }
  // Of the rounded weights of one pass, and of one of its panels within those.
  int64_t pass_floats() const { return PanelOffset(panels_); }
  int64_t PanelOffset(int64_t panel) const { return factor_floats_ + panel * panel_floats_; }

  // `weights` are the pass's part of the first float32 panel.
  void Pack(const float* weights, int64_t panel_floats, int64_t panels, int64_t terms,
            float* pass) const;

  Rows RoundRows(const PanelProduct& product, const float* pass, std::byte* scratch) const;
  // As Tile::multiply(product) does. `panel` has the rounded weights, and `next` those to fetch.
  void Multiply(const PanelProduct& product, Rows& rows, const float* panel,
                const float* next) const;

 private:
  struct List {
    List(int64_t rows, int64_t taps, ScratchLayout& scratch)
        : inputs(scratch.Add<const float*>(rows * taps)),
          addends(scratch.Add<const float*>(rows)),
          outputs(scratch.Add<float*>(rows)) {}

    Region<const float*> inputs, addends;
    Region<float*> outputs;
  };

  void SetUnsuitedRowsApart(const PanelProduct& product, Rows& rows, std::byte* scratch) const;

  Rounding rounding_;
  Tile tile_;
  int64_t panels_, factor_floats_, panel_floats_, row_floats_;
  Region<float> pairs_, scales_;
  List rounded_, others_;
};

}  // namespace quern::cpu
