#include "graph/ir/graph_builder.h"

#include <utility>

#include "graph/ir/node_emitter.h"

namespace quern {

absl::Status GraphBuilder::AddInput(const std::string& name, TensorType type) {
  ABSL_RETURN_IF_ERROR(CheckShape(type.shape)).SetPrepend() << "input '" << name << "': ";
  graph_.inputs.push_back(graph_.AddValue({name, std::move(type)}));
  return Bind(name, graph_.inputs.back());
}

ValueId GraphBuilder::AddConstant(Tensor tensor) {
  return graph_.AddConstant("", std::move(tensor));
}

absl::StatusOr<ValueId> GraphBuilder::AddVariable(const std::string& name, Tensor initial) {
  const ValueId id = graph_.AddValue({.name = name, .type = initial.type(), .is_variable = true});
  graph_.variables.push_back({id, std::move(initial)});
  ABSL_RETURN_IF_ERROR(Bind(name, id));
  return id;
}

absl::StatusOr<std::vector<ValueId>> GraphBuilder::AddNode(const std::string& name,
                                                           std::string_view op,
                                                           std::vector<ValueId> inputs,
                                                           Attributes attributes) {
  Node node{.op = registry_.Find(op), .inputs = std::move(inputs)};
  if (node.op == nullptr) return Unimplemented("unknown operator");
  ABSL_RETURN_IF_ERROR(CheckInputCount(*node.op, node.inputs.size()));
  ABSL_ASSIGN_OR_RETURN(node.attributes, CompleteAttributes(*node.op, std::move(attributes)));
  if (node.op->expand != nullptr) {
    NodeEmitter emitter(*this, name);
    std::vector<ValueId> outputs = node.op->expand(emitter, node.inputs, node.attributes);
    ABSL_RETURN_IF_ERROR(emitter.status());
    if (!outputs.empty()) return outputs;
    DropExpansionAttributes(*node.op, node.attributes);
  }
  node.output = graph_.AddValue({});
  ABSL_RETURN_IF_ERROR(InferNode(graph_, node));
  // Views and shape arithmetic run no kernel, so they leave the plain name to a node that users can
  // pin.
  Value& output = graph_.values[node.output];
  const bool is_shape_list =
      output.type.data_type == DataType::kInt64 && !output.known_part.empty();
  const bool runs = node.op->view == nullptr && !output.constant && !is_shape_list;
  output.name = node.name = runs ? UniqueNodeName(name) : name;
  if (node.op->updates_variable) {
    const auto [updater, first] = updaters_.try_emplace(node.inputs[0], node.name);
    if (!first) {
      return InvalidArgument("variable '", value(node.inputs[0]).name,
                             "' is also updated by node '", updater->second, "'");
    }
  }
  graph_.nodes.push_back(std::move(node));
  return std::vector{graph_.nodes.back().output};
}

absl::Status GraphBuilder::Bind(const std::string& name, ValueId id) {
  if (name.empty()) return InvalidArgument("a tensor has no name");
  if (!bound_.insert(id).second) {
    // A value has one name, so a second needs a value of its own.
    ABSL_ASSIGN_OR_RETURN(const std::vector<ValueId> copy, AddNode(name, "Identity", {id}));
    bound_.insert(id = copy[0]);
  }
  if (!values_by_name_.try_emplace(name, id).second) {
    return InvalidArgument("tensor '", name, "' is defined twice");
  }
  graph_.values[id].name = name;
  return absl::OkStatus();
}

absl::StatusOr<ValueId> GraphBuilder::Find(std::string_view name) const {
  const auto found = values_by_name_.find(name);
  if (found != values_by_name_.end()) return found->second;
  return InvalidArgument("tensor '", name, "' is not an input, a constant or any node's output");
}

absl::StatusOr<Graph> GraphBuilder::Finish(const std::vector<std::string>& outputs) && {
  if (outputs.empty()) return InvalidArgument("the graph has no outputs");
  absl::flat_hash_set<ValueId> listed;
  for (const std::string& name : outputs) {
    ABSL_ASSIGN_OR_RETURN(const ValueId id, Find(name), _.SetPrepend() << "graph output: ");
    // Clients know outputs by name, so one that is listed twice is still one.
    if (listed.insert(id).second) graph_.outputs.push_back(id);
  }
  return std::move(graph_);
}

std::string GraphBuilder::UniqueNodeName(const std::string& name) {
  std::string unique = name;
  while (!node_names_.try_emplace(unique, 1).second) {
    unique = absl::StrCat(name, "#", ++node_names_[name]);
  }
  return unique;
}

absl::StatusOr<std::vector<size_t>> DependencyOrder(const std::vector<NodeLinks>& nodes) {
  absl::flat_hash_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (std::string_view output : nodes[i].outputs) {
      if (!output.empty()) producers.try_emplace(output, i);
    }
  }
  // Depth first on a stack of our own, because a long chain would overflow the thread's.
  enum class State { kUnseen, kWaiting, kOrdered };
  struct Visit {
    size_t node;
    size_t next_input = 0;
  };
  std::vector<State> states(nodes.size(), State::kUnseen);
  std::vector<size_t> order;
  std::vector<Visit> stack;
  for (size_t root = 0; root < nodes.size(); ++root) {
    if (states[root] == State::kUnseen) stack.push_back({root});
    while (!stack.empty()) {
      Visit& visit = stack.back();
      const NodeLinks& node = nodes[visit.node];
      states[visit.node] = State::kWaiting;
      if (visit.next_input == node.inputs.size()) {
        states[visit.node] = State::kOrdered;
        order.push_back(visit.node);
        stack.pop_back();
        continue;
      }
      const auto producer = producers.find(node.inputs[visit.next_input++]);
      if (producer == producers.end() || states[producer->second] == State::kOrdered) continue;
      if (states[producer->second] == State::kWaiting) {
        return InvalidArgument("the graph has a cycle: node '", node.name, "' reads '",
                               producer->first, "', which depends on that node's own output");
      }
      stack.push_back({producer->second});
    }
  }
  return order;
}

}  // namespace quern
