#include "graph/onnx/deferral.h"

namespace quern::onnx_import {
namespace {

using TensorVisitor = std::function<absl::Status(onnx::TensorProto&)>;

absl::Status VisitTensors(onnx::NodeProto& node, const TensorVisitor& visit) {
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_t()) {
      ABSL_RETURN_IF_ERROR(visit(*attribute.mutable_t()));
    }
    if (!attribute.has_g()) continue;
    for (onnx::TensorProto& initializer : *attribute.mutable_g()->mutable_initializer())
      ABSL_RETURN_IF_ERROR(visit(initializer));
    for (onnx::NodeProto& inner : *attribute.mutable_g()->mutable_node())
      ABSL_RETURN_IF_ERROR(VisitTensors(inner, visit));
  }
  return absl::OkStatus();
}

}  // namespace

bool Deferral::MustTake(const onnx::NodeProto& node, const Scope& scope) const {
  return std::ranges::any_of(NamesRead(node), [&](std::string_view name) {
    return Computes(name) || scope.IsUnknown(name);
  });
}

void Deferral::Take(const onnx::NodeProto& node) {
  nodes_.push_back(&node);
  for (const std::string& output : node.output()) {
    if (!output.empty()) computed_.insert(output);
  }
  VisitNested(node, [&](const onnx::NodeProto& own) { must_run_ |= own.domain() == kQuernDomain; });
}

absl::StatusOr<std::vector<ValueId>> Deferral::Emit(const std::vector<std::string>& results,
                                                    bool exact, const Scope& scope,
                                                    const Context& context) const {
  onnx::ModelProto model;
  model.add_opset_import()->set_version(scope.opset);
  context.functions.CopyInto(model);
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name(scope.prefix);
  std::vector<ValueId> inputs;
  absl::flat_hash_set<std::string_view> listed;
  for (const onnx::NodeProto* node : nodes_) {
    for (std::string_view name : NamesRead(*node)) {
      if (Computes(name) || !listed.insert(name).second) continue;
      ABSL_ASSIGN_OR_RETURN(const std::optional<ValueId> input, scope.Find(name));
      // The value_info lists what a function's caller has left out.
      (input ? graph.add_input() : graph.add_value_info())->set_name(name);
      if (input) inputs.push_back(*input);
    }
  }
  // Weights become nameless inputs, so that they stay in the weight store and out of the source.
  const auto make_input = [&](onnx::TensorProto& stored) -> absl::Status {
    absl::StatusOr<Tensor> tensor = context.tensors.Read(stored);
    // It fails again if it is ever lowered.
    if (IsGraphsFault(tensor.status())) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(tensor.status());
    TensorTable::ReferTo(inputs.size(), stored);
    graph.add_input();
    inputs.push_back(scope.builder->AddConstant(*std::move(tensor)));
    return absl::OkStatus();
  };
  for (const onnx::NodeProto* node : nodes_)
    ABSL_RETURN_IF_ERROR(VisitTensors(*graph.add_node() = *node, make_input));
  for (const std::string& name : results) graph.add_output()->set_name(name);
  if (results.empty()) graph.add_output()->set_name(*std::ranges::min_element(computed_));

  context.budget_bytes -= static_cast<int64_t>(model.ByteSizeLong());
  if (context.budget_bytes < 0)
    return absl::ResourceExhaustedError("too much of the model waits for ranks that requests give");
  return scope.builder->AddDeferred(
      scope.prefix + NodeName(*nodes_[0]), std::move(inputs),
      {{"outputs", Dims{graph.output_size()}}, {"exact", Dims{exact ? 1 : 0}}},
      model.SerializeAsString());
}

}  // namespace quern::onnx_import
