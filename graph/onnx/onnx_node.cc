#include "graph/onnx/onnx_node.h"

#include <utility>

namespace quern::onnx_import {

OnnxNode::OnnxNode(GraphBuilder& builder, std::string name, int64_t opset,
                   std::vector<std::optional<ValueId>> inputs, AttributeMap attributes)
    : builder_(builder),
      name_(std::move(name)),
      opset_(opset),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)) {
  while (!inputs_.empty() && !inputs_.back()) inputs_.pop_back();
}

ValueId OnnxNode::Input(size_t index) {
  return HasInput(index) ? *inputs_[index] : Fail(InvalidArgument("input ", index, " is missing"));
}

std::vector<ValueId> OnnxNode::Inputs() {
  std::vector<ValueId> inputs;
  inputs.reserve(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) inputs.push_back(Input(i));
  return inputs;
}

std::optional<Dims> OnnxNode::IntsFromAttributeOrInput(std::string_view name, size_t index) {
  if (!HasInput(index)) return Take<Dims>(name);
  const std::optional<Tensor> constant = Constant(Input(index));
  const absl::StatusOr<Dims> ints =
      constant ? constant->ToInts() : Unimplemented("input '", name, "' must be a constant");
  if (ints.ok()) return *ints;
  Fail(ints.status());
  return std::nullopt;
}

ValueId OnnxNode::Emit(std::string_view op, std::vector<ValueId> inputs, Attributes attributes) {
  if (!status_.ok()) return Fail(status_);
  const absl::StatusOr<ValueId> output =
      builder_.AddNode(name_, op, std::move(inputs), std::move(attributes));
  return output.ok() ? *output : Fail(output.status());
}

ValueId OnnxNode::EmitScalar(double value, DataType type) {
  absl::StatusOr<Tensor> tensor = Tensor::FromDoubles({type, {}}, {&value, 1});
  return tensor.ok() ? EmitConstant(*std::move(tensor)) : Fail(tensor.status());
}

ValueId OnnxNode::Fail(const absl::Status& status) {
  status_.Update(status);
  return EmitConstant(Tensor::FromInts(Dims()));
}

absl::Status OnnxNode::status() const {
  if (!status_.ok() || attributes_.empty()) return status_;
  return Unimplemented("unsupported attribute '", attributes_.begin()->first, "'");
}

}  // namespace quern::onnx_import
