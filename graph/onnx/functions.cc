#include "graph/onnx/functions.h"

#include <algorithm>

#include "graph/ir/errors.h"
#include "onnx/defs/schema.h"

namespace quern::onnx_import {
namespace {

using Arguments = std::map<std::string, const onnx::AttributeProto*>;

// Stops copying once the budget is negative.
void Substitute(Nodes& nodes, const Arguments& arguments, int64_t& budget) {
  for (onnx::NodeProto& node : nodes) {
    // One that the call leaves out is left out here too.
    google::protobuf::erase_if(*node.mutable_attribute(),
                               [&](const onnx::AttributeProto& attribute) {
                                 return !attribute.ref_attr_name().empty() &&
                                        !arguments.contains(attribute.ref_attr_name());
                               });
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (!attribute.ref_attr_name().empty()) {
        const std::string name = attribute.name();
        const onnx::AttributeProto& argument = *arguments.at(attribute.ref_attr_name());
        budget -= static_cast<int64_t>(argument.ByteSizeLong());
        if (budget < 0) return;
        attribute = argument;
        attribute.set_name(name);
      } else if (attribute.has_g()) {
        Substitute(*attribute.mutable_g()->mutable_node(), arguments, budget);
      }
    }
  }
}

absl::StatusOr<onnx::FunctionProto> StandardBody(const onnx::NodeProto& call, int64_t opset,
                                                 const std::vector<onnx::TypeProto>& input_types) {
  const onnx::OpSchema* schema =
      onnx::OpSchemaRegistry::Schema(call.op_type(), static_cast<int>(opset));
  if (schema == nullptr) return Unimplemented("opset ", opset, " has no such operator");
  onnx::FunctionProto body;
  // libonnx reports a malformed node by throwing.
  try {
    schema->Verify(call);
    if (schema->HasFunction()) {
      body = *schema->GetFunction();
    } else if (!schema->BuildContextDependentFunction(
                   onnx::FunctionBodyBuildContextImpl(call, input_types), body)) {
      return InvalidArgument("ONNX does not define it for these inputs and attributes");
    }
  } catch (const std::exception& error) {
    return InvalidArgument(error.what());
  }
  for (const auto& [name, declared] : schema->attributes()) {
    if (declared.default_value.has_type()) *body.add_attribute_proto() = declared.default_value;
  }
  return body;
}

}  // namespace

Functions::Functions(const onnx::ModelProto& model) {
  for (const onnx::FunctionProto& function : model.functions()) {
    local_[{QualifiedName(function.domain(), function.name()), function.overload()}] = &function;
  }
}

const onnx::FunctionProto* Functions::FindLocal(const onnx::NodeProto& call) const {
  const auto found = local_.find({OperatorName(call), call.overload()});
  return found == local_.end() ? nullptr : found->second;
}

bool Functions::Has(const onnx::NodeProto& call) const {
  return FindLocal(call) != nullptr || std::ranges::count(kStandard, OperatorName(call)) != 0;
}

absl::StatusOr<onnx::FunctionProto> Functions::Instantiate(
    const onnx::NodeProto& call, int64_t opset, const std::vector<onnx::TypeProto>& input_types) {
  const onnx::FunctionProto* local = FindLocal(call);
  ABSL_ASSIGN_OR_RETURN(onnx::FunctionProto body,
                        local != nullptr ? *local : StandardBody(call, opset, input_types));
  if (call.input_size() > body.input_size()) {
    return InvalidArgument("expected at most ", body.input_size(), " inputs, got ",
                           call.input_size());
  }
  Arguments arguments;
  for (const onnx::AttributeProto& attribute : body.attribute_proto())
    arguments[attribute.name()] = &attribute;
  for (const onnx::AttributeProto& attribute : call.attribute())
    arguments[attribute.name()] = &attribute;
  budget_ -= static_cast<int64_t>(body.ByteSizeLong());
  Substitute(*body.mutable_node(), arguments, budget_);
  if (budget_ < 0)
    return Unimplemented("the model's functions expand to more than ", kMaxExpandedBytes >> 20,
                         " MiB");
  return body;
}

}  // namespace quern::onnx_import
