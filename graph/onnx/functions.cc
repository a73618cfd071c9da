#include "graph/onnx/functions.h"

#include "graph/ir/errors.h"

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

}  // namespace

Functions::Functions(const onnx::ModelProto& model) {
  for (const onnx::FunctionProto& function : model.functions()) {
    functions_[{QualifiedName(function.domain(), function.name()), function.overload()}] =
        &function;
  }
}

const onnx::FunctionProto* Functions::Find(const onnx::NodeProto& call) const {
  const auto found = functions_.find({OperatorName(call), call.overload()});
  return found == functions_.end() ? nullptr : found->second;
}

absl::StatusOr<onnx::FunctionProto> Functions::Instantiate(const onnx::FunctionProto& function,
                                                           const onnx::NodeProto& call) {
  onnx::FunctionProto body = function;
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
