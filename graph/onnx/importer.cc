#include "graph/onnx/importer.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/survey.h"
#include "graph/onnx/tensors.h"

namespace quern {
namespace onnx_import {
namespace {

// An optional input or output may be absent.
using Values = std::vector<std::optional<ValueId>>;

// The names of a graph, a branch or one call of a function.
struct Scope {
  // Null if it is not defined.
  const std::optional<ValueId>* Find(std::string_view name) const {
    const auto found = values.find(name);
    if (found != values.end()) return &found->second;
    return outer != nullptr ? outer->Find(name) : nullptr;
  }

  // Only a branch sees the names around it.
  const Scope* outer = nullptr;
  int64_t opset = 0;
  int depth = 0;
  // Of its nodes' names.
  std::string prefix;
  // In a branch that is not known to be taken.
  bool conditional = false;
  absl::flat_hash_map<std::string, std::optional<ValueId>> values;
};

class Importer {
 public:
  Importer(Functions& functions, const OperatorRegistry& registry, const ExternalData& external,
           const GraphLimits& limits)
      : functions_(functions),
        registry_(registry),
        external_(external),
        limits_(limits),
        builder_(registry) {}

  absl::StatusOr<Graph> Import(onnx::GraphProto& graph, int64_t opset) && {
    Scope scope{.opset = opset};
    ABSL_RETURN_IF_ERROR(AddInitializers(graph, scope));
    const Scope initialized = scope;
    for (const onnx::ValueInfoProto& input : graph.input()) {
      // Older exporters list every weight as an input too.
      if (initialized.values.contains(input.name())) continue;
      ABSL_ASSIGN_OR_RETURN(TensorType type, ReadType(input.type()),
                            _.SetPrepend() << "input '" << input.name() << "': ");
      ABSL_RETURN_IF_ERROR(builder_.AddInput(input.name(), std::move(type)));
      scope.values[input.name()] = *builder_.Find(input.name());
    }
    const std::vector<std::string> outputs = OutputNames(graph);
    ABSL_RETURN_IF_ERROR(AddNodes(*graph.mutable_node(), outputs, scope));
    return std::move(builder_).Finish(outputs);
  }

 private:
  static std::vector<std::string> OutputNames(const onnx::GraphProto& graph) {
    std::vector<std::string> names;
    for (const onnx::ValueInfoProto& output : graph.output()) names.push_back(output.name());
    return names;
  }

  absl::Status Define(Scope& scope, const std::string& name, ValueId id) {
    if (!scope.values.try_emplace(name, id).second)
      return InvalidArgument("tensor '", name, "' is defined twice");
    return scope.depth == 0 ? builder_.Bind(name, id) : absl::OkStatus();
  }

  absl::Status AddInitializers(onnx::GraphProto& graph, Scope& scope) {
    if (!graph.sparse_initializer().empty())
      return Unimplemented("sparse initializers are not supported");
    for (onnx::TensorProto& stored : *graph.mutable_initializer()) {
      ABSL_ASSIGN_OR_RETURN(Tensor tensor, ReadTensor(stored, external_),
                            _.SetPrepend() << "initializer '" << stored.name() << "': ");
      ABSL_RETURN_IF_ERROR(Define(scope, stored.name(), builder_.AddConstant(std::move(tensor))));
    }
    return absl::OkStatus();
  }

  absl::Status AddNodes(Nodes& nodes, const std::vector<std::string>& results, Scope& scope) {
    absl::flat_hash_set<std::string> used(results.begin(), results.end());
    std::vector<NodeLinks> links;
    for (const onnx::NodeProto& node : nodes) {
      NodeLinks& own = links.emplace_back(NodeLinks{
          .name = NodeName(node), .outputs = {node.output().begin(), node.output().end()}});
      VisitNested(node, [&](const onnx::NodeProto& reader) {
        own.inputs.insert(own.inputs.end(), reader.input().begin(), reader.input().end());
        for (const onnx::AttributeProto& attribute : reader.attribute()) {
          for (const onnx::ValueInfoProto& output : attribute.g().output())
            own.inputs.emplace_back(output.name());
        }
      });
      // A branch may use the names of its own node's outputs for others.
      if (OperatorName(node) == "If")
        std::erase_if(own.inputs, [&](std::string_view name) {
          return std::ranges::count(own.outputs, name) != 0;
        });
      for (std::string_view input : own.inputs) used.emplace(input);
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<size_t> order, DependencyOrder(links));
    for (size_t index : order) {
      onnx::NodeProto& node = nodes[static_cast<int>(index)];
      ABSL_RETURN_IF_ERROR(AddNode(node, used, scope)).SetPrepend()
          << ErrorPrefix(NodeName(node), node.op_type());
    }
    return absl::OkStatus();
  }

  absl::Status AddNode(onnx::NodeProto& node, const absl::flat_hash_set<std::string>& used,
                       Scope& scope) {
    if (std::max(++nodes_read_, builder_.node_count()) > limits_.nodes)
      return TooManyNodes(limits_);
    if (scope.depth > limits_.nesting) {
      return absl::ResourceExhaustedError(absl::StrCat("functions and branches nest more than ",
                                                       limits_.nesting, " deep (--max-nesting)"));
    }
    if (node.output().empty()) return InvalidArgument("it has no output");
    ABSL_ASSIGN_OR_RETURN(Values inputs,
                          FindAll({node.input().begin(), node.input().end()}, scope));
    if (node.domain() == kQuernDomain && node.op_type() == "Variable")
      return AddVariable(node, inputs, scope);
    const bool is_call = functions_.Find(node) != nullptr &&
                         !Lowerings().contains(OperatorName(node)) &&
                         !IsPluginOperator(node, registry_);
    ABSL_ASSIGN_OR_RETURN(const Values outputs, OperatorName(node) == "If"
                                                    ? AddIf(node, inputs, scope)
                                                : is_call ? AddCall(node, inputs, scope)
                                                          : Lower(node, std::move(inputs), scope));
    for (int i = 0; i < node.output_size(); ++i) {
      const std::string& name = node.output(i);
      if (name.empty() || (i > 0 && !used.contains(name))) continue;
      if (i >= std::ssize(outputs) || !outputs[i])
        return Unimplemented("its output ", i, ", '", name, "', is not supported");
      ABSL_RETURN_IF_ERROR(Define(scope, name, *outputs[i]));
    }
    return absl::OkStatus();
  }

  static absl::StatusOr<Values> FindAll(const std::vector<std::string>& names, const Scope& scope) {
    Values values;
    for (const std::string& name : names) {
      const std::optional<ValueId>* found = scope.Find(name);
      if (found == nullptr && !name.empty())
        return InvalidArgument("tensor '", name,
                               "' is not an input, a constant or any node's output");
      values.push_back(found != nullptr ? *found : std::nullopt);
    }
    return values;
  }

  absl::StatusOr<Values> Lower(onnx::NodeProto& stored, Values inputs, const Scope& scope) {
    ABSL_ASSIGN_OR_RETURN(OnnxNode::AttributeMap attributes, ReadAttributes(stored, external_));
    OnnxNode node(builder_, dequantizations_,
                  {scope.prefix + NodeName(stored), scope.opset, std::move(inputs),
                   stored.output_size(), std::move(attributes)});
    std::vector<ValueId> outputs;
    if (stored.domain() == kQuernDomain) {
      // Its effects would happen whichever branch is taken.
      if (scope.conditional)
        return Unimplemented("a branch may use the quern domain only if its condition is constant");
      outputs = node.EmitAll(stored.op_type(), node.Inputs(), node.TakeAttributes());
    } else if (IsPluginOperator(stored, registry_)) {
      outputs = node.EmitAll(absl::StrCat(stored.domain(), ".", stored.op_type()), node.Inputs(),
                             node.TakeAttributes());
    } else {
      const auto lowering = Lowerings().find(OperatorName(stored));
      if (lowering == Lowerings().end()) return Unimplemented("the operator is not supported");
      outputs = {lowering->second(node)};
      outputs.insert(outputs.end(), node.later_outputs().begin(), node.later_outputs().end());
    }
    ABSL_RETURN_IF_ERROR(node.Finish());
    return Values(outputs.begin(), outputs.end());
  }

  absl::Status AddVariable(const onnx::NodeProto& node, const Values& inputs, Scope& scope) {
    const std::optional<Tensor> initial =
        inputs.size() == 1 && inputs[0] ? builder_.value(*inputs[0]).constant : std::nullopt;
    if (!initial) return InvalidArgument("expected a constant as its initial value");
    if (scope.depth > 0 || !node.attribute().empty())
      return InvalidArgument("a variable takes no attributes, and belongs in the main graph");
    ABSL_ASSIGN_OR_RETURN(scope.values[node.output(0)],
                          builder_.AddVariable(node.output(0), *initial));
    return absl::OkStatus();
  }

  absl::StatusOr<Values> AddCall(const onnx::NodeProto& call, const Values& inputs,
                                 const Scope& caller) {
    ABSL_ASSIGN_OR_RETURN(onnx::FunctionProto body,
                          functions_.Instantiate(*functions_.Find(call), call));
    ABSL_ASSIGN_OR_RETURN(const int64_t opset, ReadOpset(body.opset_import()));
    Scope scope{.opset = opset != 0 ? opset : caller.opset,
                .depth = caller.depth + 1,
                .prefix = caller.prefix + NodeName(call) + "/",
                .conditional = caller.conditional};
    for (int i = 0; i < body.input_size(); ++i)
      scope.values[body.input(i)] = i < std::ssize(inputs) ? inputs[i] : std::nullopt;
    // A body need not compute the outputs that its call leaves out.
    std::vector<std::string> results;
    for (int i = 0; i < std::min(body.output_size(), call.output_size()); ++i)
      results.push_back(call.output(i).empty() ? "" : body.output(i));
    ABSL_RETURN_IF_ERROR(AddNodes(*body.mutable_node(), results, scope));
    return FindAll(results, scope);
  }

  absl::StatusOr<Values> AddBranch(onnx::NodeProto& node, bool which, bool is_certain,
                                   const Scope& outer) {
    const std::string_view name = which ? "then_branch" : "else_branch";
    const auto found = std::ranges::find_if(
        *node.mutable_attribute(), [&](const auto& attribute) { return attribute.name() == name; });
    if (found == node.mutable_attribute()->end() ||
        found->g().output_size() != node.output_size()) {
      return InvalidArgument("expected a ", name, " with ", node.output_size(), " outputs");
    }
    onnx::GraphProto& graph = *found->mutable_g();
    Scope scope{&outer, outer.opset, outer.depth + 1, outer.prefix,
                outer.conditional || !is_certain};
    ABSL_RETURN_IF_ERROR(AddInitializers(graph, scope));
    ABSL_RETURN_IF_ERROR(AddNodes(*graph.mutable_node(), OutputNames(graph), scope));
    return FindAll(OutputNames(graph), scope);
  }

  absl::StatusOr<Values> AddIf(onnx::NodeProto& node, const Values& inputs, const Scope& scope) {
    if (inputs.size() != 1 || !inputs[0]) return InvalidArgument("expected one condition");
    NodeEmitter emitter(builder_, scope.prefix + NodeName(node));
    const Expression condition(emitter, *inputs[0]);
    if (const std::optional<int64_t> known = condition.KnownValue())
      return AddBranch(node, *known != 0, /*is_certain=*/true, scope);
    ABSL_ASSIGN_OR_RETURN(Values outputs, AddBranch(node, true, /*is_certain=*/false, scope));
    ABSL_ASSIGN_OR_RETURN(const Values others, AddBranch(node, false, /*is_certain=*/false, scope));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i] || !others[i]) return InvalidArgument("a branch has no output ", i);
      outputs[i] = Branch(condition, {emitter, *outputs[i]}, {emitter, *others[i]});
    }
    ABSL_RETURN_IF_ERROR(emitter.status());
    return outputs;
  }

  Functions& functions_;
  const OperatorRegistry& registry_;
  const ExternalData& external_;
  const GraphLimits& limits_;
  GraphBuilder builder_;
  Dequantizations dequantizations_;
  size_t nodes_read_ = 0;
};

}  // namespace
}  // namespace onnx_import

absl::StatusOr<Graph> ImportOnnx(std::string_view bytes, const OperatorRegistry& registry,
                                 const ExternalData& external, const GraphLimits& limits) {
  onnx::ModelProto model;
  if (!model.ParseFromString(bytes) || !model.has_graph()) {
    return InvalidArgument("these ", bytes.size(), " bytes are truncated, or no ONNX model");
  }
  onnx_import::Functions functions(model);
  ABSL_RETURN_IF_ERROR(onnx_import::Survey(model.graph(), functions, registry));
  ABSL_ASSIGN_OR_RETURN(const int64_t opset, onnx_import::ReadOpset(model.opset_import()));
  if (opset == 0) return InvalidArgument("the model declares no ONNX opset; it may be truncated");
  return onnx_import::Importer(functions, registry, external, limits)
      .Import(*model.mutable_graph(), opset);
}

std::set<std::string> SupportedOnnxOperators() {
  std::set<std::string> names = {"If"};
  for (const auto& [name, lowering] : onnx_import::Lowerings()) names.insert(name);
  return names;
}

}  // namespace quern
