#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/scheduling/specialization.h"

namespace quern {

// How well a device can run a problem, from worst to best. A fallback leaves the device. A foreign
// kernel is a tuned one from another plugin than the reference's, whose own are known to be good.
enum class Support { kNone, kFallbackToReference, kFallback, kReferenceOnly, kForeign, kTuned };
inline constexpr Support kLeastSupport = Support::kFallbackToReference;
using SupportOracle = std::function<Support(const Problem&)>;

// A kernel call that a schedule might have, under the name that its step would.
struct Proposal {
  std::string_view name;
  Problem problem;
};
// Whether the parts, one after another, should run in place of the whole. They compute the same.
using SplitOracle = std::function<bool(const Proposal& whole, std::span<const Proposal> parts)>;

// What a schedule needs to know of the device.
struct Oracles {
  SupportOracle support;
  SplitOracle splits = [](const Proposal&, std::span<const Proposal>) { return false; };
  // Otherwise the images of convolutions and poolings stay row-major.
  bool wants_channels_last = true;
};

// Nodes that run as one kernel. Only the last one's outputs are read outside the group.
struct Group {
  struct Operand {
    ValueId value;
    AxisOrder preferred_order;
  };

  // `tensors` are the operands, with whatever layouts they are to have.
  Problem ToProblem(const Graph& graph, std::vector<Problem::Operand> tensors) const;
  // Takes one of its problems, and marks the axes that make up its size class.
  Proposal Propose(Problem problem, std::span<const Specialization::Origin> origins) const;
  // What passes between the nodes, in the order in which a problem has it.
  std::vector<ValueId> InnerValues() const;

  std::vector<const Node*> nodes;
  // One for each node input that comes from outside the group, and then the outputs.
  std::vector<Operand> operands;
  size_t input_count = 0;
};

// Splits a static graph into groups, in an order in which they can run. With `fuse`, a node takes
// as many of the element-wise nodes after it as the device runs no worse than it runs the node
// alone. Then up to three such groups in a row become one, if the device has a tuned kernel for it
// and is not better at them apart.
std::vector<Group> GroupNodes(const Specialization& stage, const std::vector<AxisOrder>& orders,
                              const Oracles& oracles, bool fuse);

}  // namespace quern
