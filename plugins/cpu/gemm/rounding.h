// Ways to multiply float32 matrices in 16 bits, two terms to a lane. They work on one pass of a
// product at a time, which is at most kMaxRoundedTerms of its sum.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "plugins/cpu/gemm/tile.h"

namespace quern::cpu {

inline constexpr int64_t kMaxRoundedTerms = 512;
// Rounding writes whole vectors, and so up to this many floats past its last term.
inline constexpr int64_t kRoundingSlack = 32;

// The packed float32 weights of one pass, and where their rounded form goes.
struct WeightsToRound {
  // Each panel is [terms][panel_columns], padded with zeros.
  const float* panels;
  int64_t panel_floats, panel_count, panel_columns, terms;
  // One for each term. A row's terms are multiplied by them before they are rounded.
  float* factors;
  // Each panel becomes a scale for each column, and then [pairs of terms][panel_columns]. Its first
  // scale is NaN if it does not suit the rounding.
  float* rounded;
  int64_t rounded_floats;
};

// Where the rounded rows of one pass go.
struct RoundedRows {
  float* pairs;
  int64_t row_floats;
  // One for each row. It is NaN if the row does not suit the rounding.
  float* scales;
};

struct Rounding {
  std::string_view name;
  // What an algorithm must declare that uses it.
  uint32_t attributes;
  // Of a multiply-add, beside float32's, and the cycles that rounding a vector of a row takes.
  double cost, cycles_per_vector;

  void (*round_weights)(const WeightsToRound&);
  // Takes the inputs of a product.
  void (*round_rows)(const PanelProduct&, const float* factors, const RoundedRows&);
  // The product has one tap, and its depth counts pairs.
  void (*multiply)(const PanelProduct&);
};

// Those that this processor runs with the panels of this tile.
std::vector<Rounding> RoundingsFor(const Tile& tile);

// The functions that they are made of.
void RoundWeightsToInt16(const WeightsToRound& weights);
void RoundRowsToInt16(const PanelProduct& product, const float* factors, const RoundedRows& to);
void RoundWeightsToBfloat16(const WeightsToRound& weights);
void RoundRowsToBfloat16(const PanelProduct& product, const float* factors, const RoundedRows& to);

}  // namespace quern::cpu
