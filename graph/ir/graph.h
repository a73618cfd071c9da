#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/ir/graph_limits.h"
#include "graph/ir/operator.h"

namespace quern {

// The part of an ONNX model that cannot be lowered until a request gives its inputs their ranks.
struct DeferredSource {
  // A serialized model, whose inputs are the node's in order.
  std::string onnx;
  GraphLimits limits;
};

struct Node {
  std::string name;
  const Operator* op = nullptr;
  Attributes attributes;
  std::vector<ValueId> inputs;
  // There is at least one.
  std::vector<ValueId> outputs;
  // For a TypeCvt to or from a 16-bit float that only serves a formula: a device that works in
  // float32 need not round to 16 bits here. Stored graphs do not keep it.
  bool may_skip_rounding = false;
  // An If takes its condition, and then the inputs of each branch in turn. A Loop's inputs match
  // those of its body: the trip count, the condition, the carried values and the rest.
  std::vector<Body> bodies;
  std::shared_ptr<const DeferredSource> source;

  ValueId output() const { return outputs.front(); }
  // Those of its inputs that a kernel reads.
  std::span<const ValueId> data_inputs() const {
    return std::span(inputs).first(std::min(inputs.size(), op->first_shape_input));
  }
  std::span<const ValueId> shape_inputs() const {
    return std::span(inputs).subspan(data_inputs().size());
  }
  // Where among its inputs those of this body begin.
  size_t FirstInputOf(size_t body) const;
  // Its own, or those of a node in one of its bodies.
  bool HasSideEffects() const;
};

struct Variable {
  ValueId value;
  Tensor initial;
};

// What a file says about an input besides its type.
struct InputTraits {
  // None, or one for each axis. They are hints: two axes of one name may differ in a request.
  std::vector<std::string> axis_names;
  // What it is when a request leaves it out.
  std::optional<Tensor> default_value;
};

// Copies are cheap: they share the constants' data, and the bodies.
struct Graph {
  std::vector<Value> values;
  // Each after the nodes that produce its inputs.
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Variable> variables;
  std::map<ValueId, InputTraits> input_traits;
  // For a branch that cannot run: what a request that takes it is told. It then has nothing else.
  absl::Status failure;
  // What the model's author wrote for its clients, such as an alphabet. All of it is UTF-8.
  std::map<std::string, std::string> properties;

  ValueId AddValue(Value value);
  ValueId AddConstant(std::string name, Tensor tensor);
  std::vector<const Value*> InputsOf(const Node& node) const;
  const InputTraits& TraitsOf(ValueId input) const;
  bool MayBeLeftOut(ValueId input) const {
    return values[input].form.is_optional || TraitsOf(input).default_value.has_value();
  }
};

// Calls `visit` with the graph, and with every body within it.
void VisitGraphs(const Graph& graph, const std::function<void(const Graph&)>& visit);

// For each value, how many node inputs and graph outputs name it.
std::vector<int> CountUses(const Graph& graph);

// For each value, the node that computes it, or null.
std::vector<const Node*> FindProducers(const Graph& graph);

// Those of its bodies too. Data that is shared is listed once.
std::vector<Tensor> ListConstants(const Graph& graph);
int64_t ConstantBytes(const Graph& graph);

// "node 'conv1' (Convolution): ", to put before an error.
std::string ErrorPrefix(std::string_view node, std::string_view op);

// Checks a node, and gives the type of each of its outputs.
absl::StatusOr<std::vector<ValueType>> InferTypes(const Operator& op, Inference inference);

// Sets the types of a node's outputs, and also their data if that is mere shape arithmetic. A node
// that has no outputs yet gets new values.
absl::Status InferNode(Graph& graph, Node& node);

// Whether InferNode will find the node's data once it knows that of the inputs.
bool IsShapeArithmetic(const Graph& graph, const Node& node);

// Checks what every pass must keep true: order, single definitions and inferred types.
absl::Status Verify(const Graph& graph);

// For people: a line for each node, with bodies indented below their nodes.
std::string ToText(const Graph& graph);

}  // namespace quern
