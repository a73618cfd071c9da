#include "graph/ir/graph_builder.h"

#include <utility>

#include "graph/ir/branches.h"
#include "graph/ir/node_emitter.h"

namespace quern {

absl::StatusOr<GraphBuilder> GraphBuilder::Within(GraphBuilder& outer) {
  if (outer.depth_ >= outer.limits_.nesting) return TooDeeplyNested(outer.limits_);
  // A body counts, so that empty ones cannot be written without end.
  if (++*outer.node_count_ > outer.limits_.nodes) return TooManyNodes(outer.limits_);
  GraphBuilder body(outer.registry_, outer.limits_);
  body.outer_ = &outer;
  body.depth_ = outer.depth_ + 1;
  body.node_count_ = outer.node_count_;
  return body;
}

absl::Status GraphBuilder::AddInput(const std::string& name, ValueType type, InputTraits traits) {
  const auto check = [&]() -> absl::Status {
    const TensorType& own = type.tensor;
    ABSL_RETURN_IF_ERROR(CheckShape(own.shape));
    if (!traits.axis_names.empty() && traits.axis_names.size() != own.shape.size())
      return InvalidArgument("expected ", own.rank(), " axis names, got ",
                             traits.axis_names.size());
    if (!traits.default_value) return absl::OkStatus();
    const TensorType& given = traits.default_value->type();
    if (given.data_type == own.data_type &&
        (type.form.tensors == Form::Tensors::kAny || Compatible(given.shape, own.shape))) {
      return absl::OkStatus();
    }
    return InvalidArgument("expected its default to be ", own, ", got ", given);
  };
  ABSL_RETURN_IF_ERROR(check()).SetPrepend() << "input '" << name << "': ";
  const ValueId id = AddParameter(std::move(type));
  graph_.input_traits[id] = std::move(traits);
  return Bind(name, id);
}

ValueId GraphBuilder::AddParameter(ValueType type) {
  return graph_.inputs.emplace_back(
      graph_.AddValue({.type = std::move(type.tensor), .form = type.form}));
}

ValueId GraphBuilder::Capture(ValueId outer_id) {
  const auto [entry, added] = captures_by_outer_id_.try_emplace(outer_id);
  if (!added) return entry->second;
  Value value = outer_->value(outer_id);
  value.is_variable = false;
  const bool is_input = !value.constant;
  entry->second = graph_.AddValue(std::move(value));
  bound_.insert(entry->second);
  if (is_input) {
    graph_.inputs.push_back(entry->second);
    captured_.push_back(outer_id);
  }
  return entry->second;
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
                                                           Attributes attributes,
                                                           std::vector<Body> bodies) {
  if (*node_count_ >= limits_.nodes) return TooManyNodes(limits_);
  Node node{.op = registry_.Find(op), .inputs = std::move(inputs), .bodies = std::move(bodies)};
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
  ABSL_RETURN_IF_ERROR(InferNode(graph_, node));
  // Views and shape arithmetic run no kernel, so they leave the plain name to a node that users can
  // pin.
  Value& output = graph_.values[node.output()];
  const bool is_shape_list =
      output.type.data_type == DataType::kInt64 && !output.known_part.empty();
  const bool runs = node.op->view == nullptr && !output.constant && !is_shape_list;
  node.name = runs ? UniqueNodeName(name) : name;
  for (size_t i = 0; i < node.outputs.size(); ++i)
    graph_.values[node.outputs[i]].name = i == 0 ? node.name : absl::StrCat(node.name, ".", i);
  if (node.op->updates_variable) {
    const auto [updater, first] = updaters_.try_emplace(node.inputs[0], node.name);
    if (!first) {
      return InvalidArgument("variable '", value(node.inputs[0]).name,
                             "' is also updated by node '", updater->second, "'");
    }
  }
  ++*node_count_;
  return graph_.nodes.emplace_back(std::move(node)).outputs;
}

absl::StatusOr<std::vector<ValueId>> GraphBuilder::AddDeferred(const std::string& name,
                                                               std::vector<ValueId> inputs,
                                                               Attributes attributes,
                                                               std::string onnx) {
  ABSL_ASSIGN_OR_RETURN(std::vector<ValueId> outputs,
                        AddNode(name, "Deferred", std::move(inputs), std::move(attributes)));
  graph_.nodes.back().source = std::make_shared<const DeferredSource>(std::move(onnx), limits_);
  return outputs;
}

absl::Status GraphBuilder::Bind(const std::string& name, ValueId id) {
  if (name.empty()) return InvalidArgument("a tensor has no name");
  if (!bound_.insert(id).second) {
    // A value has one name, so a second needs a value of its own. These three change nothing.
    const bool is_sequence = value(id).form.is_sequence && !value(id).form.is_optional;
    ABSL_ASSIGN_OR_RETURN(
        const std::vector<ValueId> copy,
        value(id).form.is_plain()
            ? AddNode(name, "Identity", {id})
            : AddNode(name, is_sequence ? "OptionalGetElement" : "Optional", {id}));
    bound_.insert(id = copy[0]);
  }
  if (!values_by_name_.try_emplace(name, id).second) {
    return InvalidArgument("tensor '", name, "' is defined twice");
  }
  graph_.values[id].name = name;
  return absl::OkStatus();
}

absl::StatusOr<ValueId> GraphBuilder::Find(std::string_view name) {
  const auto found = values_by_name_.find(name);
  if (found != values_by_name_.end()) return found->second;
  if (outer_ != nullptr) {
    ABSL_ASSIGN_OR_RETURN(const ValueId outer_id, outer_->Find(name));
    return Capture(outer_id);
  }
  return InvalidArgument("tensor '", name, "' is not an input, a constant or any node's output");
}

absl::StatusOr<Graph> GraphBuilder::Finish(const std::vector<std::string>& outputs) && {
  if (outputs.empty()) return InvalidArgument("the graph has no outputs");
  absl::flat_hash_set<ValueId> listed;
  std::vector<ValueId> ids;
  for (const std::string& name : outputs) {
    ABSL_ASSIGN_OR_RETURN(const ValueId id, Find(name), _.SetPrepend() << "graph output: ");
    if (value(id).form.is_sequence || value(id).form.is_optional) {
      return Unimplemented("output '", name, "' is ", value(id).full_type().ToString(),
                           ", and a reply can hold only tensors");
    }
    // Clients know outputs by name, so one that is listed twice is still one.
    if (listed.insert(id).second) ids.push_back(id);
  }
  return std::move(*this).FinishBody(std::move(ids));
}

Graph GraphBuilder::FinishBody(std::vector<ValueId> outputs) && {
  graph_.outputs = std::move(outputs);
  GatherBranches(graph_, registry_);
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
