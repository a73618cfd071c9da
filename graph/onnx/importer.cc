#include "graph/onnx/importer.h"

#include <utility>

#include "absl/strings/escaping.h"
#include "graph/onnx/deferral.h"
#include "graph/onnx/loops.h"
#include "graph/onnx/lowerings/attention_variants.h"
#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/lowerings/strings.h"
#include "graph/onnx/survey.h"
#include "utf8_validity.h"

namespace quern {
namespace onnx_import {
namespace {

using Names = std::vector<std::string>;

absl::StatusOr<onnx::GraphProto*> FindBody(onnx::NodeProto& node, std::string_view name) {
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.name() == name && attribute.has_g()) return attribute.mutable_g();
  }
  return InvalidArgument("expected a graph as its ", name);
}

// A variable changes once for a request, whichever way the request goes.
absl::Status CheckUpdatesNothing(const onnx::NodeProto& node, std::string_view place) {
  bool updates = false;
  VisitNested(node, [&](const onnx::NodeProto& own) {
    updates |= own.domain() == kQuernDomain && own.op_type() == "AddUpdate";
  });
  return updates ? Unimplemented("a variable cannot be updated ", place) : absl::OkStatus();
}

class Importer {
 public:
  Importer(Functions& functions, const OperatorRegistry& registry, const GraphSource& source,
           int64_t opset)
      : functions_(functions),
        registry_(registry),
        source_(source),
        tensors_(source),
        builder_(registry, source.limits),
        top_{.builder = &builder_, .dequantizations = &dequantizations_, .opset = opset} {}

  absl::StatusOr<Graph> ImportModel(onnx::GraphProto& graph) && {
    ABSL_RETURN_IF_ERROR(AddInputs(graph));
    const Names outputs = OutputNames(graph);
    ABSL_RETURN_IF_ERROR(AddNodes(*graph.mutable_node(), outputs, top_));
    for (const onnx::ValueInfoProto& output : graph.output()) {
      if (!top_.IsUnknown(output.name())) continue;
      ABSL_ASSIGN_OR_RETURN(ValueType type, ReadType(output.type()),
                            _.SetPrepend() << "output '" << output.name() << "': ");
      // Nothing holds the graph to the extents that it declares.
      std::ranges::fill(type.tensor.shape, kOpen);
      ABSL_RETURN_IF_ERROR(CheckShape(type.tensor.shape));
      builder_.DeclareOutput(*builder_.Find(output.name()), type.tensor);
    }
    return std::move(builder_).Finish(outputs);
  }

  absl::StatusOr<Graph> ImportDeferred(onnx::GraphProto& graph, std::span<const Value> inputs) && {
    if (graph.input_size() != std::ssize(inputs))
      return InvalidArgument("expected ", graph.input_size(), " inputs, got ", inputs.size());
    top_.prefix = graph.name();
    for (const onnx::ValueInfoProto& absent : graph.value_info()) top_.values[absent.name()];
    for (int i = 0; i < graph.input_size(); ++i) {
      const Value& input = inputs[i];
      tensors_.Add(input.constant);
      const ValueId id = input.constant ? builder_.AddConstant(*input.constant)
                                        : builder_.AddParameter(input.full_type());
      if (graph.input(i).name().empty()) continue;
      ABSL_RETURN_IF_ERROR(Define(top_, graph.input(i).name(), id));
    }
    ABSL_ASSIGN_OR_RETURN(std::vector<ValueId> outputs, AddGraph(graph, top_));
    return std::move(builder_).FinishBody(std::move(outputs));
  }

 private:
  // Of all the Deferred nodes together, so that a small file cannot take much memory.
  static constexpr int64_t kMaxDeferredBytes = 128 << 20;

  static absl::Status Define(Scope& scope, const std::string& name, ValueId id) {
    if (!scope.values.try_emplace(name, id).second)
      return InvalidArgument("tensor '", name, "' is defined twice");
    return scope.depth == 0 ? scope.builder->Bind(name, id) : absl::OkStatus();
  }

  absl::StatusOr<Tensor> ReadInitializer(onnx::TensorProto& stored) {
    ABSL_ASSIGN_OR_RETURN(Tensor tensor, tensors_.Read(stored),
                          _.SetPrepend() << "initializer '" << stored.name() << "': ");
    return tensor;
  }

  absl::StatusOr<ValueId> AddInitializer(onnx::TensorProto& stored, const Scope& scope) {
    if (stored.data_type() != onnx::TensorProto::STRING) {
      ABSL_ASSIGN_OR_RETURN(Tensor tensor, ReadInitializer(stored));
      return scope.builder->AddConstant(std::move(tensor));
    }
    NodeEmitter emitter(*scope.builder, scope.prefix + stored.name());
    const ValueId id = EmitStrings(emitter, ReadStrings(stored));
    ABSL_RETURN_IF_ERROR(emitter.status()).SetPrepend()
        << "initializer '" << stored.name() << "': ";
    return id;
  }

  absl::Status AddInitializers(onnx::GraphProto& graph, Scope& scope) {
    if (!graph.sparse_initializer().empty())
      return Unimplemented("sparse initializers are not supported");
    for (onnx::TensorProto& stored : *graph.mutable_initializer()) {
      ABSL_ASSIGN_OR_RETURN(const ValueId id, AddInitializer(stored, scope));
      ABSL_RETURN_IF_ERROR(Define(scope, stored.name(), id));
    }
    return absl::OkStatus();
  }

  absl::Status AddInputs(onnx::GraphProto& graph) {
    std::map<std::string, Tensor> defaults;
    for (onnx::TensorProto& stored : *graph.mutable_initializer()) {
      if (!source_.optional_inputs.contains(stored.name()) ||
          std::ranges::count(graph.input(), stored.name(), &onnx::ValueInfoProto::name) == 0) {
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(const Tensor tensor, ReadInitializer(stored));
      defaults.emplace(stored.name(), tensor);
    }
    google::protobuf::erase_if(*graph.mutable_initializer(), [&](const onnx::TensorProto& stored) {
      return defaults.contains(stored.name());
    });
    ABSL_RETURN_IF_ERROR(AddInitializers(graph, top_));
    const Scope initialized = top_;
    for (const onnx::ValueInfoProto& input : graph.input()) {
      // Older exporters list every weight as an input too.
      if (initialized.values.contains(input.name())) continue;
      ABSL_ASSIGN_OR_RETURN(ValueType type, ReadType(input.type()),
                            _.SetPrepend() << "input '" << input.name() << "': ");
      InputTraits traits{ReadAxisNames(input.type())};
      if (defaults.contains(input.name())) traits.default_value = defaults.at(input.name());
      ABSL_RETURN_IF_ERROR(builder_.AddInput(input.name(), std::move(type), std::move(traits)));
      top_.values[input.name()] = *builder_.Find(input.name());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<ValueId>> AddGraph(onnx::GraphProto& graph, Scope& scope) {
    const Names names = OutputNames(graph);
    ABSL_RETURN_IF_ERROR(AddInitializers(graph, scope));
    ABSL_RETURN_IF_ERROR(AddNodes(*graph.mutable_node(), names, scope));
    ABSL_ASSIGN_OR_RETURN(const Values found, scope.FindAll(names));
    std::vector<ValueId> outputs;
    for (const std::optional<ValueId>& output : found) {
      if (!output) return InvalidArgument("a body has no output ", outputs.size());
      outputs.push_back(*output);
    }
    return outputs;
  }

  absl::Status AddNodes(Nodes& nodes, const Names& results, Scope& scope) {
    absl::flat_hash_set<std::string> used(results.begin(), results.end());
    std::vector<NodeLinks> links;
    for (const onnx::NodeProto& node : nodes) {
      links.push_back(
          {NodeName(node), NamesRead(node), {node.output().begin(), node.output().end()}});
      for (std::string_view input : links.back().inputs) used.emplace(input);
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<size_t> order, DependencyOrder(links));
    Deferral rest;
    for (size_t index : order) {
      onnx::NodeProto& node = nodes[static_cast<int>(index)];
      ABSL_RETURN_IF_ERROR(AddOrDefer(node, used, rest, scope)).SetPrepend()
          << ErrorPrefix(NodeName(node), node.op_type());
    }
    const std::set<std::string> distinct(results.begin(), results.end());
    Names waiting(distinct.begin(), distinct.end());
    std::erase_if(waiting, [&](const std::string& name) { return !rest.Computes(name); });
    if (waiting.empty() && !rest.must_run()) return absl::OkStatus();
    return AddDeferred(rest, waiting, /*exact=*/false, scope);
  }

  absl::Status AddDeferred(const Deferral& deferral, const Names& results, bool exact,
                           Scope& scope) {
    ABSL_ASSIGN_OR_RETURN(
        const std::vector<ValueId> outputs,
        deferral.Emit(results, exact, scope, {functions_, tensors_, deferred_budget_bytes_}));
    for (size_t i = 0; i < results.size(); ++i)
      ABSL_RETURN_IF_ERROR(Define(scope, results[i], outputs[i]));
    return absl::OkStatus();
  }

  absl::Status AddOrDefer(onnx::NodeProto& node, const absl::flat_hash_set<std::string>& used,
                          Deferral& rest, Scope& scope) {
    if (++nodes_read_ > source_.limits.nodes) return TooManyNodes(source_.limits);
    if (scope.depth > source_.limits.nesting) return TooDeeplyNested(source_.limits);
    if (node.output().empty()) return InvalidArgument("it has no output");
    Names outputs;
    for (int i = 0; i < node.output_size(); ++i)
      outputs.push_back(i == 0 || used.contains(node.output(i)) ? node.output(i) : "");
    if (rest.MustTake(node, scope)) {
      if (node.output(0).empty() && node.output_size() == 1) return absl::OkStatus();
      rest.Take(node);
      return CheckUpdatesNothing(node, "from a tensor whose rank only a request gives");
    }
    ABSL_ASSIGN_OR_RETURN(const Values inputs, scope.FindAll(node.input()));
    absl::Status added = AddNode(node, inputs, outputs, scope);
    const bool has_open_extents = std::ranges::any_of(inputs, [&](std::optional<ValueId> input) {
      return input && !IsStatic(scope.builder->value(*input).type.shape);
    });
    std::erase(outputs, "");
    if (!IsNeedForExtents(added) || !has_open_extents || HasBodies(node) || outputs.empty())
      return added;
    Deferral alone;
    alone.Take(node);
    return AddDeferred(alone, outputs, /*exact=*/true, scope);
  }

  // Of `names`, those that nothing reads are empty.
  absl::Status AddNode(onnx::NodeProto& node, const Values& inputs, const Names& names,
                       Scope& scope) {
    if (node.domain() == kQuernDomain && node.op_type() == "Variable")
      return AddVariable(node, inputs, scope);
    const bool is_call = functions_.Find(node) != nullptr && !HasBodies(node) &&
                         !Lowerings().contains(OperatorName(node)) &&
                         !IsPluginOperator(node, registry_);
    ABSL_ASSIGN_OR_RETURN(const Values outputs, OperatorName(node) == "If"
                                                    ? AddBranches(node, inputs, scope)
                                                : is_call ? AddCall(node, inputs, scope)
                                                          : Lower(node, inputs, scope));
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty()) continue;
      if (i >= outputs.size() || !outputs[i])
        return Unimplemented("its output ", i, ", '", names[i], "', is not supported");
      ABSL_RETURN_IF_ERROR(Define(scope, names[i], *outputs[i]));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Values> Lower(onnx::NodeProto& stored, const Values& inputs, const Scope& scope) {
    ABSL_RETURN_IF_ERROR(CheckOpset(stored, scope.opset));
    ABSL_ASSIGN_OR_RETURN(OnnxNode::AttributeMap attributes, ReadAttributes(stored, tensors_));
    OnnxNode node(*scope.builder, *scope.dequantizations,
                  {scope.prefix + NodeName(stored), scope.opset, inputs, stored.output_size(),
                   std::move(attributes)});
    std::vector<ValueId> outputs;
    if (OperatorName(stored) == kFlexAttention) {
      ABSL_RETURN_IF_ERROR(CheckReadsTensors(stored, inputs, scope));
      const auto apply = [&](std::string_view name,
                             ValueId x) -> absl::StatusOr<std::vector<ValueId>> {
        const absl::StatusOr<onnx::GraphProto*> body = FindBody(stored, name);
        if (!body.ok()) return std::vector{x};
        return AddBody(**body, *scope.builder, {x}, scope);
      };
      outputs = {LowerFlexAttention(node, apply)};
    } else if (HasBodies(stored)) {
      ABSL_RETURN_IF_ERROR(CheckUpdatesNothing(stored, "in a loop"));
      ABSL_ASSIGN_OR_RETURN(onnx::GraphProto * body, FindBody(stored, "body"));
      const auto lower = stored.op_type() == "Loop"   ? LowerLoop
                         : stored.op_type() == "Scan" ? LowerScan
                                                      : LowerSequenceMap;
      outputs = lower(node, [&](GraphBuilder& builder, const std::vector<ValueId>& arguments) {
        return AddBody(*body, builder, arguments, scope);
      });
    } else if (stored.domain() == kQuernDomain) {
      if (stored.op_type() == "Deferred") return Unimplemented("only Quern writes this operator");
      outputs = node.EmitAll(stored.op_type(), node.Inputs(), node.TakeAttributes());
    } else if (IsPluginOperator(stored, registry_)) {
      outputs = node.EmitAll(absl::StrCat(stored.domain(), ".", stored.op_type()), node.Inputs(),
                             node.TakeAttributes());
    } else {
      const auto lowering = Lowerings().find(OperatorName(stored));
      if (lowering == Lowerings().end()) return Unimplemented("the operator is not supported");
      ABSL_RETURN_IF_ERROR(CheckReadsTensors(stored, inputs, scope));
      outputs = {lowering->second(node)};
      outputs.insert(outputs.end(), node.later_outputs().begin(), node.later_outputs().end());
    }
    ABSL_RETURN_IF_ERROR(node.Finish());
    return Values(outputs.begin(), outputs.end());
  }

  // A lowering might take a container for the tensors in it, and never read it.
  absl::Status CheckReadsTensors(const onnx::NodeProto& node, const Values& inputs,
                                 const Scope& scope) const {
    const Operator* same = registry_.Find(node.op_type());
    if (node.op_type() == "Identity" || (same != nullptr && same->runs_on_host()))
      return absl::OkStatus();
    for (const std::optional<ValueId>& input : inputs) {
      if (!input || scope.builder->value(*input).form.is_plain()) continue;
      return InvalidArgument("expected tensors, got ",
                             scope.builder->value(*input).full_type().ToString());
    }
    return absl::OkStatus();
  }

  absl::Status AddVariable(const onnx::NodeProto& node, const Values& inputs, Scope& scope) {
    if (scope.depth > 0 || !node.attribute().empty())
      return InvalidArgument("a variable takes no attributes, and belongs in the main graph");
    const std::optional<Tensor> initial =
        inputs.size() == 1 && inputs[0] ? builder_.value(*inputs[0]).constant : std::nullopt;
    if (!initial) return InvalidArgument("expected a constant as its initial value");
    ABSL_ASSIGN_OR_RETURN(scope.values[node.output(0)],
                          builder_.AddVariable(node.output(0), *initial));
    return absl::OkStatus();
  }

  absl::StatusOr<Values> AddCall(const onnx::NodeProto& call, const Values& inputs,
                                 const Scope& caller) {
    ABSL_ASSIGN_OR_RETURN(onnx::FunctionProto body,
                          functions_.Instantiate(*functions_.Find(call), call));
    ABSL_ASSIGN_OR_RETURN(const int64_t opset, ReadOpset(body.opset_import()));
    Scope scope{.builder = caller.builder,
                .dequantizations = caller.dequantizations,
                .opset = opset != 0 ? opset : caller.opset,
                .depth = caller.depth + 1,
                .prefix = caller.prefix + NodeName(call) + "/"};
    for (int i = 0; i < body.input_size(); ++i)
      scope.values[body.input(i)] = i < std::ssize(inputs) ? inputs[i] : std::nullopt;
    // A body need not compute the outputs that its call leaves out.
    Names results;
    for (int i = 0; i < std::min(body.output_size(), call.output_size()); ++i)
      results.push_back(call.output(i).empty() ? "" : body.output(i));
    ABSL_RETURN_IF_ERROR(AddNodes(*body.mutable_node(), results, scope));
    return scope.FindAll(results);
  }

  // `builder` is the outer one for a branch that is certain to be taken.
  absl::StatusOr<std::vector<ValueId>> AddBody(onnx::GraphProto& graph, GraphBuilder& builder,
                                               const std::vector<ValueId>& arguments,
                                               const Scope& outer) {
    if (graph.input_size() != std::ssize(arguments))
      return InvalidArgument("expected a body with ", arguments.size(), " inputs, got ",
                             graph.input_size());
    Dequantizations own;
    Scope scope{&builder,        &builder == outer.builder ? outer.dequantizations : &own,
                &outer,          outer.opset,
                outer.depth + 1, outer.prefix};
    for (int i = 0; i < graph.input_size(); ++i)
      ABSL_RETURN_IF_ERROR(Define(scope, graph.input(i).name(), arguments[i]));
    return AddGraph(graph, scope);
  }

  absl::StatusOr<Values> AddBranches(onnx::NodeProto& node, const Values& inputs,
                                     const Scope& scope) {
    if (inputs.size() != 1 || !inputs[0]) return InvalidArgument("expected one condition");
    onnx::GraphProto* branches[2];
    for (bool which : {true, false}) {
      const std::string_view name = which ? "then_branch" : "else_branch";
      const absl::StatusOr<onnx::GraphProto*> found = FindBody(node, name);
      if (!found.ok() || (*found)->output_size() != node.output_size())
        return InvalidArgument("expected a ", name, " with ", node.output_size(), " outputs");
      branches[which ? 0 : 1] = *found;
    }
    const auto writer = [&](onnx::GraphProto* branch) {
      return [&, branch](GraphBuilder& builder, const std::vector<ValueId>& none) {
        return AddBody(*branch, builder, none, scope);
      };
    };
    NodeEmitter emitter(*scope.builder, scope.prefix + NodeName(node));
    const std::optional<int64_t> known = Expression(emitter, *inputs[0]).KnownValue();
    if (!known) {
      ABSL_RETURN_IF_ERROR(
          CheckUpdatesNothing(node, "in a branch, unless its condition is constant"));
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<ValueId> outputs,
                          known ? writer(branches[*known != 0 ? 0 : 1])(*scope.builder, {})
                                : AddIf(*scope.builder, emitter.name(), *inputs[0],
                                        writer(branches[0]), writer(branches[1])));
    return Values(outputs.begin(), outputs.end());
  }

  Functions& functions_;
  const OperatorRegistry& registry_;
  const GraphSource& source_;
  TensorTable tensors_;
  GraphBuilder builder_;
  Dequantizations dequantizations_;
  Scope top_;
  size_t nodes_read_ = 0;
  int64_t deferred_budget_bytes_ = kMaxDeferredBytes;
};

// ONNX lets any bytes through, but the protocols that carry a model's properties need UTF-8.
std::string AsText(const std::string& bytes) {
  return utf8_range::IsStructurallyValid(bytes) ? bytes : absl::CHexEscape(bytes);
}

// Returns its opset.
absl::StatusOr<int64_t> ParseModel(std::string_view bytes, const OperatorRegistry& registry,
                                   onnx::ModelProto& model) {
  if (!model.ParseFromString(bytes) || !model.has_graph())
    return InvalidArgument("the file is truncated, or no ONNX model");
  ABSL_RETURN_IF_ERROR(Survey(model.graph(), Functions(model), registry));
  ABSL_ASSIGN_OR_RETURN(const int64_t opset, ReadOpset(model.opset_import()));
  if (model.opset_import().empty())
    return InvalidArgument("the model declares no ONNX opset; it may be truncated");
  return opset;
}

}  // namespace
}  // namespace onnx_import

absl::StatusOr<Graph> ImportOnnx(std::string_view bytes, const OperatorRegistry& registry,
                                 const GraphSource& source) {
  onnx::ModelProto model;
  ABSL_ASSIGN_OR_RETURN(const int64_t opset, onnx_import::ParseModel(bytes, registry, model));
  onnx_import::Functions functions(model);
  ABSL_ASSIGN_OR_RETURN(Graph graph, onnx_import::Importer(functions, registry, source, opset)
                                         .ImportModel(*model.mutable_graph()));
  for (const onnx::StringStringEntryProto& property : model.metadata_props())
    graph.properties[onnx_import::AsText(property.key())] = onnx_import::AsText(property.value());
  return graph;
}

absl::StatusOr<Graph> LowerDeferred(const DeferredSource& source, std::span<const Value> inputs,
                                    const OperatorRegistry& registry) {
  onnx::ModelProto model;
  ABSL_ASSIGN_OR_RETURN(const int64_t opset, onnx_import::ParseModel(source.onnx, registry, model));
  onnx_import::Functions functions(model);
  return onnx_import::Importer(functions, registry, {.limits = source.limits}, opset)
      .ImportDeferred(*model.mutable_graph(), inputs);
}

std::set<std::string> SupportedOnnxOperators() {
  std::set<std::string> names(std::begin(onnx_import::kOperatorsWithBodies),
                              std::end(onnx_import::kOperatorsWithBodies));
  for (const auto& [name, lowering] : onnx_import::Lowerings()) names.insert(name);
  return names;
}

}  // namespace quern
