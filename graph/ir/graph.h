#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "graph/ir/operator.h"

namespace quern {

struct Node {
  std::string name;
  const Operator* op = nullptr;
  Attributes attributes;
  std::vector<ValueId> inputs;
  ValueId output = 0;
  // For a TypeCvt to or from a 16-bit float that only serves a formula: a device that works in
  // float32 need not round to 16 bits here. Stored graphs do not keep it.
  bool may_skip_rounding = false;

  // Those of its inputs that a kernel reads.
  std::span<const ValueId> data_inputs() const {
    return std::span(inputs).first(std::min(inputs.size(), op->first_shape_input));
  }
  std::span<const ValueId> shape_inputs() const {
    return std::span(inputs).subspan(data_inputs().size());
  }
};

struct Variable {
  ValueId value;
  Tensor initial;
};

// Copies are cheap: they share the constants' data.
struct Graph {
  std::vector<Value> values;
  // Each after the nodes that produce its inputs.
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Variable> variables;

  ValueId AddValue(Value value);
  ValueId AddConstant(std::string name, Tensor tensor);
  std::vector<const Value*> InputsOf(const Node& node) const;
};

// For each value, how many node inputs and graph outputs name it.
std::vector<int> CountUses(const Graph& graph);

// For each value, the node that computes it, or null.
std::vector<const Node*> FindProducers(const Graph& graph);

// Shared data counts once.
int64_t ConstantBytes(const Graph& graph);

// "node 'conv1' (Convolution): ", to put before an error.
std::string ErrorPrefix(std::string_view node, std::string_view op);

// Drops the input that a branch does not take, if its condition is known. InferNode does so too.
void TakeBranch(const Graph& graph, Node& node);

// Checks a node and sets its output's type, and also its data if that is mere shape arithmetic.
absl::Status InferNode(Graph& graph, Node& node);

// Whether InferNode will find the node's data once it knows that of the inputs.
bool IsShapeArithmetic(const Graph& graph, const Node& node);

// Checks what every pass must keep true: order, single definitions and inferred types.
absl::Status Verify(const Graph& graph);

}  // namespace quern
