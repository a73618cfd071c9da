#pragma once

#include "server/engine/program/string_table.h"

namespace quern {

// Runs the operators of graph/ops/text.cc. Their inputs must be row-major.
struct TextRunner {
  absl::StatusOr<std::vector<Datum>> Run(const Node& node, std::span<const Datum> inputs) const;

  StringTable& strings;
  MemoryBudget& memory;
  // It is asked between elements, and the node stops if it fails.
  Turn::Work proceed;
  int64_t max_image_pixels;
};

}  // namespace quern
