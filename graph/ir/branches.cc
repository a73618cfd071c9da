#include "graph/ir/branches.h"

#include <array>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "graph/ir/subgraph.h"

namespace quern {
namespace {

class BranchGatherer {
 public:
  BranchGatherer(Graph& graph, const OperatorRegistry& registry)
      : graph_(graph),
        branch_(registry.Find("Branch")),
        if_(registry.Find("If")),
        needs_(graph.values.size()),
        homes_(graph.nodes.size()) {}

  void Gather() && {
    if (std::ranges::count(graph_.nodes, branch_, &Node::op) == 0) return;
    for (ValueId output : graph_.outputs) Need(output, kOutside, graph_.nodes.size());
    for (size_t position = graph_.nodes.size(); position-- > 0;) FindHome(position);
    for (size_t position = 0; position < graph_.nodes.size(); ++position) MoveHome(position);
    graph_.nodes = std::move(regions_[kOutside].nodes);
  }

 private:
  // The graph itself, or one side of an If within another region.
  struct Region {
    size_t parent = 0;
    int depth = 0;
    std::vector<Node> nodes;
  };
  // The Branch nodes that become one If, by their positions from the last to the first.
  struct Choice {
    std::vector<size_t> members;
    std::array<size_t, 2> sides;
  };
  struct Demand {
    // The innermost region that holds all its readers.
    std::optional<size_t> region;
    size_t first_reader = 0;
  };
  struct Home {
    // Absent for a node that nothing needs.
    std::optional<size_t> region;
    std::optional<size_t> choice;
  };

  static constexpr size_t kOutside = 0;
  // Past this depth nodes stay outside their If, so that no chain of branches overflows the stack.
  static constexpr int kMaxDepth = 32;

  size_t Around(size_t a, size_t b) const {
    while (a != b) {
      size_t& deeper = regions_[a].depth > regions_[b].depth ? a : b;
      deeper = regions_[deeper].parent;
    }
    return a;
  }

  void Need(ValueId id, size_t region, size_t reader) {
    needs_[id] = {Around(needs_[id].region.value_or(region), region), reader};
  }

  size_t AddSide(size_t parent) {
    if (regions_[parent].depth == kMaxDepth) return parent;
    regions_.push_back({parent, regions_[parent].depth + 1});
    return regions_.size() - 1;
  }

  // The If will stand where its last member does, so nothing before that may read a member.
  size_t JoinChoice(size_t position, size_t region) {
    const Node& node = graph_.nodes[position];
    const auto [latest, added] = latest_choices_.try_emplace({region, node.inputs[2]});
    if (added || needs_[node.output()].first_reader <= choices_[latest->second].members[0]) {
      latest->second = choices_.size();
      choices_.push_back({.sides = {AddSide(region), AddSide(region)}});
    }
    choices_[latest->second].members.push_back(position);
    return latest->second;
  }

  void FindHome(size_t position) {
    const Node& node = graph_.nodes[position];
    auto& [region, choice] = homes_[position];
    if (node.HasSideEffects()) region = kOutside;
    for (ValueId output : node.outputs) {
      const std::optional<size_t> needed = needs_[output].region;
      if (needed && !graph_.values[output].constant)
        region = Around(region.value_or(*needed), *needed);
    }
    if (!region) return;
    if (node.op == branch_) choice = JoinChoice(position, *region);
    for (size_t i = 0; i < node.inputs.size(); ++i)
      Need(node.inputs[i], choice && i < 2 ? choices_[*choice].sides[i] : *region, position);
  }

  Node MakeIf(const Choice& choice, size_t region) {
    const Node& last = graph_.nodes[choice.members[0]];
    Node node{.name = last.name, .op = if_, .inputs = {last.inputs[2]}};
    for (size_t member : choice.members) node.outputs.push_back(graph_.nodes[member].output());
    for (size_t side : {0, 1}) {
      Subgraph body(graph_);
      if (choice.sides[side] != region) {
        for (Node& inner : regions_[choice.sides[side]].nodes) body.AddNode(std::move(inner));
      }
      for (size_t member : choice.members) body.AddOutput(graph_.nodes[member].inputs[side]);
      node.inputs.insert(node.inputs.end(), body.inputs().begin(), body.inputs().end());
      node.bodies.push_back(std::make_shared<const Graph>(std::move(body.graph())));
    }
    return node;
  }

  void MoveHome(size_t position) {
    const auto& [region, choice] = homes_[position];
    if (!region || (choice && choices_[*choice].members[0] != position)) return;
    Node node = choice ? MakeIf(choices_[*choice], *region) : std::move(graph_.nodes[position]);
    regions_[*region].nodes.push_back(std::move(node));
  }

  Graph& graph_;
  const Operator *const branch_, *const if_;
  std::vector<Region> regions_{1};
  std::vector<Choice> choices_;
  // By region and condition.
  absl::flat_hash_map<std::pair<size_t, ValueId>, size_t> latest_choices_;
  // For each value, and for each node.
  std::vector<Demand> needs_;
  std::vector<Home> homes_;
};

}  // namespace

void GatherBranches(Graph& graph, const OperatorRegistry& registry) {
  BranchGatherer(graph, registry).Gather();
}

}  // namespace quern
