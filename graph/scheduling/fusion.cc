#include "graph/scheduling/fusion.h"

#include <algorithm>
#include <cmath>

#include "absl/container/inlined_vector.h"
#include "graph/scheduling/channels_last.h"

namespace quern {
namespace {

using Nodes = std::vector<const Node*>;

constexpr size_t kMaxFollowers = 9;
constexpr size_t kMaxLayers = 3;

// The position of the node that computes the value, or the size.
size_t FindMember(std::span<const Node* const> nodes, ValueId id) {
  return std::ranges::find(nodes, id, &Node::output) - nodes.begin();
}

bool IsLayer(const Node& node) { return node.op->preferred_order == PreferredOrder::kChannelsLast; }

class Grouper {
 public:
  Grouper(const Specialization& stage, const std::vector<AxisOrder>& orders, const Oracles& oracles)
      : graph_(stage.graph),
        origins_(stage.origins),
        orders_(orders),
        oracles_(oracles),
        uses_(CountUses(graph_)),
        producers_(FindProducers(graph_)),
        readers_(graph_.values.size()),
        groups_(graph_.values.size()),
        taken_(graph_.values.size()) {
    for (const Node& node : graph_.nodes) {
      for (ValueId input : node.inputs) readers_[input].push_back(&node);
    }
  }

  std::vector<Group> Split(bool fuse) && {
    // Products choose first, since an epilogue saves more than a longer chain does.
    for (bool elementwise : {false, true}) {
      for (const Node& node : graph_.nodes) {
        if (node.op->is_elementwise != elementwise || taken_[node.output()]) continue;
        const bool leads = fuse && node.op->takes_epilogue && TypeOf(node).elements() > 0;
        Nodes& group = groups_[node.output()] = leads ? WithEpilogue(node) : Nodes{&node};
        for (const Node* member : group) taken_[member->output()] = true;
      }
    }
    std::vector<Group> groups;
    groups.reserve(graph_.nodes.size());
    for (const Node& node : graph_.nodes) {
      const Nodes& nodes = groups_[node.output()];
      if (!nodes.empty()) groups.push_back(MakeGroup(fuse ? WithLaterLayers(nodes) : nodes));
    }
    // A group runs where its last node stood, by when all its inputs exist.
    std::ranges::sort(groups, {}, [](const Group& group) { return group.nodes.back(); });
    return groups;
  }

 private:
  const TensorType& TypeOf(const Node& node) const { return graph_.values[node.output()].type; }

  Group MakeGroup(Nodes nodes) const {
    const AxisOrder& order = orders_[nodes[0]->output()];
    Group group{.nodes = std::move(nodes)};
    for (const Node* node : group.nodes) {
      if (node->op->view != nullptr || node->op->parts != nullptr) return group;
      for (size_t i = 0; i < node->data_inputs().size(); ++i) {
        if (FindMember(group.nodes, node->inputs[i]) < group.nodes.size()) continue;
        group.operands.push_back({node->inputs[i], PreferredInputOrder(graph_, *node, i, order)});
      }
    }
    group.input_count = group.operands.size();
    for (ValueId output : group.nodes.back()->outputs)
      group.operands.push_back(
          {output, group.operands.size() == group.input_count ? order : orders_[output]});
    return group;
  }

  // With every operand in its preferred layout.
  Problem PreferredProblem(const Group& group) const {
    std::vector<Problem::Operand> tensors;
    tensors.reserve(group.operands.size() + group.nodes.size());
    for (const auto& [id, order] : group.operands) {
      const TensorType& type = graph_.values[id].type;
      tensors.push_back({type.data_type, Layout::Dense(type.shape, order), origins_[id].is_weight});
    }
    return group.ToProblem(graph_, std::move(tensors));
  }

  Support SupportFor(const Nodes& nodes) const {
    const Group group = MakeGroup(nodes);
    if (group.operands.size() > Problem::kMaxOperands) return Support::kNone;
    return oracles_.support(PreferredProblem(group));
  }

  Proposal Propose(const Nodes& nodes) const {
    const Group group = MakeGroup(nodes);
    return group.Propose(PreferredProblem(group), origins_);
  }

  bool MayJoin(const Node& head, const Node& node) const {
    return node.op->is_elementwise && !taken_[node.output()] &&
           TypeOf(node).shape == TypeOf(head).shape &&
           (head.op->is_elementwise || !UsesSubnormalNumber(node));
  }

  // A product may flush subnormal numbers, and would take with them one that guards a logarithm.
  bool UsesSubnormalNumber(const Node& node) const {
    const auto is_subnormal = [](auto number) {
      return std::fpclassify(static_cast<float>(number)) == FP_SUBNORMAL;
    };
    for (const auto& [name, value] : node.attributes) {
      const Floats* numbers = std::get_if<Floats>(&value);
      if (numbers != nullptr && std::ranges::any_of(*numbers, is_subnormal)) return true;
    }
    return std::ranges::any_of(node.inputs, [&](ValueId id) {
      const Value& input = graph_.values[id];
      return input.constant && input.type.data_type == DataType::kFloat32 &&
             std::ranges::any_of(input.constant->values<float>(), is_subnormal);
    });
  }

  // The head and then its readers and theirs, in the graph's order, up to one that cannot join.
  Nodes WithFollowers(const Node& head) const {
    Nodes nodes = {&head};
    while (nodes.size() <= kMaxFollowers) {
      const Node* next = nullptr;
      for (const Node* member : nodes) {
        const auto& readers = readers_[member->output()];
        const auto later = std::ranges::upper_bound(readers, nodes.back());
        if (later != readers.end() && (next == nullptr || *later < next)) next = *later;
      }
      if (next == nullptr || !MayJoin(head, *next)) break;
      nodes.push_back(next);
    }
    return nodes;
  }

  bool HasOneResult(const Nodes& nodes) const {
    return std::all_of(nodes.begin(), nodes.end() - 1, [&](const Node* member) {
      int64_t reads = 0;
      for (const Node* reader : nodes)
        reads += std::ranges::count(reader->inputs, member->output());
      return reads == uses_[member->output()];
    });
  }

  // Adds the element-wise nodes that feed only these. A product takes just conversions, such as
  // that of a quantized residual, and leaves the rest to be the epilogues of other products.
  Nodes WithFeeders(const Nodes& nodes) const {
    const Node& head = *nodes[0];
    Nodes all = {&head};
    for (const Node* member : std::span(nodes).subspan(1)) {
      for (ValueId input : member->inputs) {
        const Node* feeder = producers_[input];
        if (feeder == nullptr || uses_[input] != 1 || !MayJoin(head, *feeder) ||
            FindMember(nodes, input) < nodes.size()) {
          continue;
        }
        const DataType source = graph_.values[feeder->inputs[0]].type.data_type;
        if (head.op->is_elementwise || source != TypeOf(*feeder).data_type) all.push_back(feeder);
      }
      all.push_back(member);
    }
    return all;
  }

  Nodes WithEpilogue(const Node& head) const {
    Nodes nodes = WithFollowers(head);
    if (nodes.size() == 1) return nodes;
    const Support alone = std::max(SupportFor({&head}), kLeastSupport);
    for (; nodes.size() > 1; nodes.pop_back()) {
      if (!HasOneResult(nodes)) continue;
      Nodes fed = WithFeeders(nodes);
      if (fed.size() > nodes.size() && SupportFor(fed) >= alone) return fed;
      if (SupportFor(nodes) >= alone) break;
    }
    return nodes;
  }

  // The group of a convolution or pooling that alone reads this group's result.
  Nodes* NextLayer(const Nodes& nodes) {
    const ValueId result = nodes.back()->output();
    if (uses_[result] != 1 || readers_[result].empty()) return nullptr;
    const Node &head = *nodes[0], &reader = *readers_[result][0];
    if (!IsLayer(reader) || reader.inputs[0] != result || TypeOf(reader).elements() == 0 ||
        orders_[head.output()] != orders_[reader.output()] || groups_[reader.output()].empty()) {
      return nullptr;
    }
    const bool may_lead = head.op->is_elementwise || IsLayer(head);
    return may_lead && graph_.values[result].type.elements() > 0 ? &groups_[reader.output()]
                                                                 : nullptr;
  }

  // Empties the groups that it takes.
  Nodes WithLaterLayers(const Nodes& first) {
    absl::InlinedVector<Nodes*, kMaxLayers> later;
    for (Nodes* next = NextLayer(first); next != nullptr && later.size() + 1 < kMaxLayers;
         next = NextLayer(*next)) {
      later.push_back(next);
    }
    for (; !later.empty(); later.pop_back()) {
      Nodes joined = first;
      for (const Nodes* group : later) joined.insert(joined.end(), group->begin(), group->end());
      if (SupportFor(joined) != Support::kTuned) continue;
      std::vector<Proposal> parts = {Propose(first)};
      for (const Nodes* group : later) parts.push_back(Propose(*group));
      if (oracles_.splits(Propose(joined), parts)) continue;
      for (Nodes* group : later) group->clear();
      return joined;
    }
    return first;
  }

  const Graph& graph_;
  const std::vector<Specialization::Origin>& origins_;
  const std::vector<AxisOrder>& orders_;
  const Oracles& oracles_;
  // These are by value. A group is found under the output of its first node.
  const std::vector<int> uses_;
  const Nodes producers_;
  std::vector<absl::InlinedVector<const Node*, 2>> readers_;
  std::vector<Nodes> groups_;
  std::vector<bool> taken_;
};

}  // namespace

std::vector<ValueId> Group::InnerValues() const {
  std::vector<ValueId> values;
  for (const Node* node : std::span(nodes).first(nodes.size() - 1))
    values.push_back(node->output());
  return values;
}

Proposal Group::Propose(Problem problem, std::span<const Specialization::Origin> origins) const {
  auto tensor = problem.tensors.begin();
  for (const Operand& operand : operands) (tensor++)->open_axes = origins[operand.value].open_axes;
  for (ValueId id : InnerValues()) (tensor++)->open_axes = origins[id].open_axes;
  return {nodes[0]->name, std::move(problem)};
}

Problem Group::ToProblem(const Graph& graph, std::vector<Problem::Operand> tensors) const {
  Problem problem{.tensors = std::move(tensors), .input_count = input_count};
  problem.operations.reserve(nodes.size());
  uint32_t next_input = 0;
  for (const Node* node : nodes) {
    Problem::Operation operation{node->op, node->attributes};
    for (ValueId input : node->data_inputs()) {
      const size_t member = FindMember(nodes, input);
      operation.inputs.push_back(member < nodes.size() ? problem.operations[member].outputs[0]
                                                       : next_input++);
    }
    if (node == nodes.back()) {
      for (uint32_t i = input_count; i < operands.size(); ++i) operation.outputs.push_back(i);
    } else {
      const TensorType& type = graph.values[node->output()].type;
      operation.outputs.push_back(problem.tensors.size());
      problem.tensors.push_back({type.data_type, Layout::Dense(type.shape)});
    }
    problem.operations.push_back(std::move(operation));
  }
  return problem;
}

std::vector<Group> GroupNodes(const Specialization& stage, const std::vector<AxisOrder>& orders,
                              const Oracles& oracles, bool fuse) {
  return Grouper(stage, orders, oracles).Split(fuse);
}

}  // namespace quern
