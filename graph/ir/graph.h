#pragma once

#include <string>
#include <vector>

#include "graph/ir/operator.h"

namespace quern {

// An index into Graph::values.
using ValueId = int32_t;

struct Node {
  std::string name;
  const Operator* op = nullptr;
  Attributes attributes;
  std::vector<ValueId> inputs;
  ValueId output = 0;
};

// Copies are cheap: they share the constants' data.
struct Graph {
  std::vector<Value> values;
  // Each after the nodes that produce its inputs.
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;

  ValueId AddValue(Value value);
  ValueId AddConstant(std::string name, Tensor tensor);
  std::vector<const Value*> InputsOf(const Node& node) const;
};

// For each value, how many node inputs and graph outputs name it.
std::vector<int> CountUses(const Graph& graph);

// "node 'conv1' (Convolution): ", to put before an error.
std::string ErrorPrefix(std::string_view node, std::string_view op);

// Checks a node and sets its output's type, and also its data if that is mere shape arithmetic.
absl::Status InferNode(Graph& graph, Node& node);

// Checks what every pass must keep true: order, single definitions and inferred types.
absl::Status Verify(const Graph& graph);

}  // namespace quern
