#pragma once

#include "graph/ir/problem.h"
#include "graph/scheduling/shape_rules.h"

namespace quern {

// One stage for one signature. Its shapes are static, and their arithmetic and its branches are
// gone.
struct Specialization {
  struct Origin {
    FactId fact{};
    // That of the node that computes it, if one does.
    RuleId rule{};
    OpenAxes open_axes;
    // Whether it has the same data for every signature, so that a kernel may pack it. Other values
    // may have a `constant` too, which then holds for this signature alone.
    bool is_weight = false;
  };

  Graph graph;
  // One for each value.
  std::vector<Origin> origins;
  ShapeRules rules;
  // As in StageSignature.
  std::map<size_t, int64_t> growing;
};

absl::StatusOr<Specialization> Specialize(const Graph& stage, const StageSignature& signature,
                                          const OperatorRegistry& registry);

}  // namespace quern
