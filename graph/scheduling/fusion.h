#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/ir/graph.h"
#include "graph/ir/problem.h"

namespace quern {

// How well a device can run a problem, from worst to best. A fallback leaves the device.
enum class Support { kNone, kFallbackToReference, kFallback, kReferenceOnly, kTuned };
inline constexpr Support kLeastSupport = Support::kFallbackToReference;
using SupportOracle = std::function<Support(const Problem&)>;

// Nodes that run as one kernel. Only the last one's output is read outside the group.
struct Group {
  struct Input {
    ValueId value;
    Layout preferred_layout;
  };
  std::vector<const Node*> nodes;
  // One for each node input that comes from outside the group.
  std::vector<Input> inputs;
  Layout preferred_output_layout;

  ValueId output() const { return nodes.back()->output; }
  // With these operands as the inputs and then the output.
  Problem ToProblem(const Graph& graph, std::vector<Problem::Operand> operands) const;
};

// Splits a static graph into groups, in an order in which they can run. With `fuse`, a node takes
// as many of the element-wise nodes after it as the device runs no worse than it runs the node
// alone. Then up to three such groups in a row become one, if the device has a tuned kernel for it.
std::vector<Group> GroupNodes(const Graph& graph, const std::vector<AxisOrder>& orders,
                              const SupportOracle& support, bool fuse);

}  // namespace quern
