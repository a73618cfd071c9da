#include "graph/onnx/onnx_node.h"

#include <utility>

namespace quern::onnx_import {

OnnxNode::OnnxNode(GraphBuilder& builder, std::string name, int64_t opset,
                   std::vector<std::optional<ValueId>> inputs, AttributeMap attributes)
    : NodeEmitter(builder, std::move(name)),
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

Attributes OnnxNode::TakeAttributes() {
  Attributes attributes;
  for (auto& [name, value] : std::exchange(attributes_, {})) {
    std::visit(
        [&]<typename T>(T& held) {
          if constexpr (std::is_same_v<T, Tensor>) {
            Fail(InvalidArgument("attribute '", name, "' cannot be a tensor"));
          } else {
            attributes[name] = std::move(held);
          }
        },
        value);
  }
  return attributes;
}

absl::Status OnnxNode::Finish() const {
  if (!status().ok() || attributes_.empty()) return status();
  return Unimplemented("unsupported attribute '", attributes_.begin()->first, "'");
}

}  // namespace quern::onnx_import
