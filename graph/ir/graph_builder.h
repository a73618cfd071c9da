#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "graph/ir/graph.h"

namespace quern {

// Builds a graph from untrusted descriptions, checking and inferring as it goes, so that an
// importer can ask for the type of anything it has added.
class GraphBuilder {
 public:
  explicit GraphBuilder(const OperatorRegistry& registry) : registry_(registry) {}

  absl::Status AddInput(const std::string& name, TensorType type);
  absl::StatusOr<ValueId> AddVariable(const std::string& name, Tensor initial);
  // The results of these two have no name until Bind gives them one.
  ValueId AddConstant(Tensor tensor);
  // A number is appended to a name that another kernel has. Errors do not name the node.
  absl::StatusOr<std::vector<ValueId>> AddNode(const std::string& name, std::string_view op,
                                               std::vector<ValueId> inputs,
                                               Attributes attributes = {});

  // For the node that was added last. See Node::may_skip_rounding.
  void AllowSkippedRounding() { graph_.nodes.back().may_skip_rounding = true; }

  absl::Status Bind(const std::string& name, ValueId id);
  absl::StatusOr<ValueId> Find(std::string_view name) const;
  size_t node_count() const { return graph_.nodes.size(); }
  // Valid until something is added.
  const Value& value(ValueId id) const { return graph_.values[id]; }

  absl::StatusOr<Graph> Finish(const std::vector<std::string>& outputs) &&;

 private:
  std::string UniqueNodeName(const std::string& name);

  const OperatorRegistry& registry_;
  Graph graph_;
  absl::flat_hash_map<std::string, ValueId> values_by_name_;
  absl::flat_hash_set<ValueId> bound_;
  // For each updated variable, the node that does it.
  absl::flat_hash_map<ValueId, std::string> updaters_;
  // For each name in use, the last number appended to it.
  absl::flat_hash_map<std::string, int> node_names_;
};

// A stored node, by the names of what it reads and writes.
struct NodeLinks {
  std::string_view name;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
};

// Indices with each node after its producers, and otherwise as given. Fails on a cycle.
absl::StatusOr<std::vector<size_t>> DependencyOrder(const std::vector<NodeLinks>& nodes);

}  // namespace quern
