#pragma once

#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "graph/ir/graph.h"

namespace quern {

// Copies some nodes into a graph of their own. Whatever they read that is neither a constant nor
// one of their outputs becomes an input. All the ids that it takes are the whole graph's.
class Subgraph {
 public:
  explicit Subgraph(const Graph& whole) : whole_(&whole) {}

  // Returns the value's id in the subgraph.
  ValueId Read(ValueId id) {
    const auto [entry, added] = ids_.try_emplace(id, graph_.values.size());
    if (!added) return entry->second;
    graph_.values.push_back(whole_->values[id]);
    if (!whole_->values[id].constant) {
      graph_.inputs.push_back(entry->second);
      inputs_.push_back(id);
    }
    return entry->second;
  }
  void AddNode(Node node) {
    for (ValueId& input : node.inputs) input = Read(input);
    for (ValueId& output : node.outputs) {
      const ValueId own = graph_.AddValue(whole_->values[output]);
      ids_[std::exchange(output, own)] = own;
    }
    graph_.nodes.push_back(std::move(node));
  }
  void AddOutput(ValueId id) { graph_.outputs.push_back(Read(id)); }

  Graph& graph() { return graph_; }
  // The subgraph's inputs, by the whole graph's ids.
  const std::vector<ValueId>& inputs() const { return inputs_; }

 private:
  const Graph* whole_;
  Graph graph_;
  absl::flat_hash_map<ValueId, ValueId> ids_;
  std::vector<ValueId> inputs_;
};

}  // namespace quern
