#include "graph/scheduling/fusion.h"

#include <algorithm>

#include "graph/scheduling/channels_last.h"

namespace quern {
namespace {

constexpr size_t kMaxGroupSize = 8;

Group MakeGroup(const Graph& graph, std::span<const Node* const> nodes, const AxisOrder& order) {
  Group group{.nodes = {nodes.begin(), nodes.end()}};
  for (size_t n = 0; n < nodes.size(); ++n) {
    const Node& node = *nodes[n];
    if (node.op->view != nullptr || node.op->parts != nullptr) continue;
    for (size_t i = 0; i < node.data_inputs().size(); ++i) {
      if (n > 0 && node.inputs[i] == nodes[n - 1]->output) continue;
      group.inputs.push_back({node.inputs[i], PreferredInputLayout(graph, node, i, order)});
    }
  }
  group.preferred_output_layout = Layout::Dense(graph.values[group.output()].type.shape, order);
  return group;
}

Problem PreferredProblem(const Graph& graph, const Group& group) {
  std::vector<Problem::Operand> operands;
  for (const Group::Input& input : group.inputs) {
    const Value& value = graph.values[input.value];
    operands.push_back({value.type.data_type, input.preferred_layout, value.constant.has_value()});
  }
  operands.push_back({graph.values[group.output()].type.data_type, group.preferred_output_layout});
  return group.ToProblem(graph, std::move(operands));
}

}  // namespace

Problem Group::ToProblem(const Graph& graph, std::vector<Problem::Operand> operands) const {
  Problem problem{.tensors = std::move(operands), .input_count = inputs.size()};
  uint32_t next_input = 0;
  for (size_t n = 0; n < nodes.size(); ++n) {
    const Node& node = *nodes[n];
    Problem::Operation operation{
        node.op, node.attributes, {}, static_cast<uint32_t>(inputs.size())};
    for (ValueId input : node.data_inputs()) {
      const bool internal = n > 0 && input == nodes[n - 1]->output;
      operation.inputs.push_back(internal ? problem.operations.back().output : next_input++);
    }
    if (n + 1 < nodes.size()) {
      const TensorType& type = graph.values[node.output].type;
      operation.output = static_cast<uint32_t>(problem.tensors.size());
      problem.tensors.push_back({type.data_type, Layout::Dense(type.shape)});
    }
    problem.operations.push_back(std::move(operation));
  }
  return problem;
}

std::vector<Group> FuseEpilogues(const Graph& graph, const std::vector<AxisOrder>& orders,
                                 const SupportOracle& support, bool fuse) {
  const std::vector<int> uses = CountUses(graph);
  std::vector<const Node*> readers(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (ValueId input : node.inputs) readers[input] = &node;
  }
  std::vector<bool> grouped(graph.values.size());
  const auto next_in_epilogue = [&](const Node& node) -> const Node* {
    const Node* next = uses[node.output] == 1 ? readers[node.output] : nullptr;
    if (next == nullptr || !next->op->is_elementwise || grouped[next->output]) return nullptr;
    const bool same_type = graph.values[next->output].type == graph.values[node.output].type;
    return same_type ? next : nullptr;
  };

  std::vector<Group> groups;
  for (const Node& node : graph.nodes) {
    if (grouped[node.output]) continue;
    std::vector<const Node*> chain = {&node};
    if (fuse && node.op->takes_epilogue && graph.values[node.output].type.elements() > 0) {
      for (const Node* next = next_in_epilogue(node); next && chain.size() < kMaxGroupSize;
           next = next_in_epilogue(*next)) {
        chain.push_back(next);
      }
    }
    const AxisOrder& order = orders[node.output];
    Group group = MakeGroup(graph, std::span(chain).first(1), order);
    const Support alone =
        chain.size() > 1 ? support(PreferredProblem(graph, group)) : Support::kNone;
    for (; chain.size() > 1; chain.pop_back()) {
      Group fused = MakeGroup(graph, chain, order);
      if (support(PreferredProblem(graph, fused)) >= std::max(alone, kLeastSupport)) {
        group = std::move(fused);
        break;
      }
    }
    for (const Node* member : group.nodes) grouped[member->output] = true;
    groups.push_back(std::move(group));
  }
  // A group runs where its last node stood, by when all its inputs exist.
  std::ranges::sort(groups, {}, [](const Group& group) { return group.nodes.back(); });
  return groups;
}

}  // namespace quern
