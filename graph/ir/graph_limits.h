#pragma once

#include <cstddef>

#include "graph/ir/errors.h"

namespace quern {

// Functions that call functions could make a tiny file endless or huge.
struct GraphLimits {
  size_t nodes = 1'000'000;
  int nesting = 32;
};

inline absl::Status TooManyNodes(const GraphLimits& limits) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the model has more than ", limits.nodes, " nodes (--max-nodes)"));
}

inline absl::Status TooDeeplyNested(const GraphLimits& limits) {
  return absl::ResourceExhaustedError(absl::StrCat("functions, branches and loops nest more than ",
                                                   limits.nesting, " deep (--max-nesting)"));
}

}  // namespace quern
