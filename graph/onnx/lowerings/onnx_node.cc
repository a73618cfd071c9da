#include "graph/onnx/lowerings/onnx_node.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "graph/onnx/lowerings/data_types.h"

namespace quern::onnx_import {

OnnxNode::OnnxNode(GraphBuilder& builder, Dequantizations& dequantizations, Description description)
    : NodeEmitter(builder, std::move(description.name)),
      dequantizations_(dequantizations),
      opset_(description.opset),
      inputs_(std::move(description.inputs)),
      output_count_(description.output_count),
      attributes_(std::move(description.attributes)) {
  while (!inputs_.empty() && !inputs_.back()) inputs_.pop_back();
}

Expression OnnxNode::Input(size_t index) {
  return HasInput(index) ? Wrap(*inputs_[index])
                         : Refuse(InvalidArgument("input ", index, " is missing"));
}

std::vector<ValueId> OnnxNode::Inputs() {
  std::vector<ValueId> inputs;
  inputs.reserve(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) inputs.push_back(Input(i));
  return inputs;
}

std::string OnnxNode::Choice(std::string_view name, std::string_view absent, const Texts& allowed) {
  const std::string given = Take<std::string>(name).value_or(std::string(absent));
  std::string choice = absl::AsciiStrToUpper(given);
  if (!allowed.empty() && std::ranges::count(allowed, choice) == 0) {
    Fail(InvalidArgument("expected attribute '", name, "' to be one of ",
                         absl::StrJoin(allowed, ", "), ", got '", absl::CHexEscape(given), "'"));
  }
  return choice;
}

int64_t OnnxNode::ResolvedAxis(int64_t axis, int64_t rank) {
  const absl::StatusOr<int64_t> resolved = ResolveAxis(axis, rank);
  if (!resolved.ok()) Fail(resolved.status());
  return resolved.value_or(0);
}

DataType OnnxNode::TypeAttribute(std::string_view name, DataType absent) {
  const int64_t number = Int(name, 0);
  const absl::StatusOr<DataType> type = number == 0 ? absent : ReadDataType(number);
  if (!type.ok()) Fail(type.status());
  return type.value_or(absent);
}

std::optional<Expression> OnnxNode::ListFromAttributeOrInput(std::string_view name, size_t index) {
  if (!HasInput(index)) {
    const std::optional<Dims> ints = Take<Dims>(name);
    return ints ? std::optional(List(*ints)) : std::nullopt;
  }
  const Expression list = Input(index);
  if (list.rank() <= 1 && IsStatic(list.type().shape) && IsInteger(list.data_type()))
    return list.To(DataType::kInt64).Flat();
  return Refuse(
      NeedsExtents("expected '", name, "' to list a fixed number of integers, got ", list.type()));
}

Attributes OnnxNode::TakeAttributes() {
  Attributes attributes;
  for (auto& [name, value] : std::exchange(attributes_, {})) {
    std::visit(
        [&]<typename T>(T& held) {
          if constexpr (!std::is_constructible_v<AttributeValue, T>) {
            Fail(InvalidArgument("attribute '", name, "' must be numbers or one text"));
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
