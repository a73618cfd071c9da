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
  explicit GraphBuilder(const OperatorRegistry& registry, const GraphLimits& limits = {})
      : registry_(registry), limits_(limits) {}
  // For a body of a node that `outer` is about to get. It must not outlive `outer`.
  static absl::StatusOr<GraphBuilder> Within(GraphBuilder& outer);

  absl::Status AddInput(const std::string& name, ValueType type, InputTraits traits = {});
  // An input of a body. They all come before the first Capture.
  ValueId AddParameter(ValueType type);
  // Makes a value of the outer graph readable here, as a constant or as one more input.
  ValueId Capture(ValueId outer_id);
  // The outer graph's values that have become inputs, in order.
  const std::vector<ValueId>& captured() const { return captured_; }
  absl::StatusOr<ValueId> AddVariable(const std::string& name, Tensor initial);
  // The results of these two have no name until Bind gives them one.
  ValueId AddConstant(Tensor tensor);
  // A number is appended to a name that another kernel has. Errors do not name the node.
  absl::StatusOr<std::vector<ValueId>> AddNode(const std::string& name, std::string_view op,
                                               std::vector<ValueId> inputs,
                                               Attributes attributes = {},
                                               std::vector<Body> bodies = {});
  absl::StatusOr<std::vector<ValueId>> AddDeferred(const std::string& name,
                                                   std::vector<ValueId> inputs,
                                                   Attributes attributes, std::string onnx);

  // For the node that was added last. See Node::may_skip_rounding.
  void AllowSkippedRounding() { graph_.nodes.back().may_skip_rounding = true; }

  absl::Status Bind(const std::string& name, ValueId id);
  // In a body, it also finds and captures the names around it.
  absl::StatusOr<ValueId> Find(std::string_view name);
  // Valid until something is added.
  const Value& value(ValueId id) const { return graph_.values[id]; }

  // Takes the file's word for the type of an output that only a request decides.
  void DeclareOutput(ValueId id, TensorType type) { graph_.values[id].type = std::move(type); }

  // For a model, whose outputs must be tensors.
  absl::StatusOr<Graph> Finish(const std::vector<std::string>& outputs) &&;
  // For a body, whose outputs may be anything, and may repeat.
  Graph FinishBody(std::vector<ValueId> outputs) &&;

 private:
  std::string UniqueNodeName(const std::string& name);

  const OperatorRegistry& registry_;
  GraphLimits limits_;
  GraphBuilder* outer_ = nullptr;
  int depth_ = 0;
  // Of all the builders of one model, with the nodes of bodies that were written more than once.
  std::shared_ptr<size_t> node_count_ = std::make_shared<size_t>();
  Graph graph_;
  std::vector<ValueId> captured_;
  absl::flat_hash_map<ValueId, ValueId> captures_by_outer_id_;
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
