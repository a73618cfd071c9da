#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/ir/graph_builder.h"

namespace quern::onnx_import {

// One ONNX node as a lowering sees it, free of protobuf.
//
// Errors are sticky, so that a lowering reads as the formula it is: after the first, the getters
// return harmless values and Emit does nothing. The importer then reports status().
class OnnxNode {
 public:
  using AttributeMap =
      std::map<std::string, std::variant<Dims, Floats, std::string, Tensor>, std::less<>>;

  OnnxNode(GraphBuilder& builder, std::string name, int64_t opset,
           std::vector<std::optional<ValueId>> inputs, AttributeMap attributes);

  int64_t opset() const { return opset_; }

  bool HasInput(size_t index) const { return index < inputs_.size() && inputs_[index]; }
  ValueId Input(size_t index);
  // Up to the last that is present.
  std::vector<ValueId> Inputs();
  TensorType Type(ValueId id) const { return builder_.value(id).type; }
  std::optional<Tensor> Constant(ValueId id) const { return builder_.value(id).constant; }

  bool HasAttribute(std::string_view name) const { return attributes_.contains(name); }
  // Each attribute can be taken once. Any that is left untaken is an error, because ignoring one
  // could give a wrong answer.
  template <typename T>
  std::optional<T> Take(std::string_view name) {
    const auto found = attributes_.find(name);
    if (found == attributes_.end()) return std::nullopt;
    auto value = std::move(attributes_.extract(found).mapped());
    if (T* typed = std::get_if<T>(&value)) return std::move(*typed);
    Fail(InvalidArgument("attribute '", name, "' has the wrong type"));
    return std::nullopt;
  }
  Dims Ints(std::string_view name) { return Take<Dims>(name).value_or(Dims()); }
  int64_t Int(std::string_view name, int64_t absent) { return Number(name, absent); }
  double Float(std::string_view name, double absent) { return Number(name, absent); }
  void Ignore(const std::string& name) { attributes_.erase(name); }
  // Lists that later opsets moved from an attribute to an input, which must be constant.
  std::optional<Dims> IntsFromAttributeOrInput(std::string_view name, size_t index);

  ValueId Emit(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {});
  ValueId Elemwise(const std::string& mode, std::vector<ValueId> inputs) {
    return Emit("Elemwise", std::move(inputs), {{"mode", mode}});
  }
  ValueId EmitConstant(Tensor tensor) { return builder_.AddConstant(std::move(tensor)); }
  ValueId EmitScalar(double value, DataType type);

  // Returns a value that stands in for the result.
  ValueId Fail(const absl::Status& status);
  absl::Status status() const;

 private:
  template <typename T>
  T Number(std::string_view name, T absent) {
    const std::vector<T> list = Take<std::vector<T>>(name).value_or(std::vector<T>{absent});
    if (list.size() == 1) return list[0];
    Fail(InvalidArgument("attribute '", name, "' must be one number"));
    return absent;
  }

  GraphBuilder& builder_;
  std::string name_;
  int64_t opset_;
  std::vector<std::optional<ValueId>> inputs_;
  AttributeMap attributes_;
  absl::Status status_;
};

// Returns the value of the node's first output.
using Lowering = ValueId (*)(OnnxNode&);
// Null if there is none.
Lowering FindLowering(std::string_view op_type);

}  // namespace quern::onnx_import
