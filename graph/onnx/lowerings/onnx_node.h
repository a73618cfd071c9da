#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/ir/expression.h"

namespace quern::onnx_import {

// What DequantizeLinear made a value of, so that a product can read the integers instead.
struct Dequantization {
  ValueId stored, scale, zero_point;
  // Absent for one scale.
  std::optional<int64_t> axis;
  // If not 0, this many elements along the axis share a scale.
  int64_t block_size = 0;
};
using Dequantizations = std::map<ValueId, Dequantization>;

// One ONNX node as a lowering sees it, free of protobuf. After an error the getters return harmless
// values.
class OnnxNode : public NodeEmitter {
 public:
  using Texts = std::vector<std::string>;
  struct TextTensor {
    Dims shape;
    Texts elements;
  };
  using Attribute = std::variant<Dims, Floats, std::string, Texts, Tensor, TextTensor>;
  using AttributeMap = std::map<std::string, Attribute, std::less<>>;

  struct Description {
    std::string name;
    int64_t opset;
    std::vector<std::optional<ValueId>> inputs;
    int64_t output_count;
    AttributeMap attributes;
  };
  OnnxNode(GraphBuilder& builder, Dequantizations& dequantizations, Description description);

  int64_t opset() const { return opset_; }
  Dequantizations& dequantizations() { return dequantizations_; }

  Expression Wrap(ValueId id) { return {*this, id}; }
  Expression List(const Dims& values) { return Wrap(EmitInts(values)); }
  Expression Scalar(double value, DataType type) { return Wrap(EmitScalar(value, type)); }
  Expression Refuse(const absl::Status& status) { return Wrap(Fail(status)); }

  bool HasInput(size_t index) const { return index < inputs_.size() && inputs_[index]; }
  Expression Input(size_t index);
  Expression InputOr(size_t index, double absent, DataType type) {
    return HasInput(index) ? Input(index) : Scalar(absent, type);
  }
  // Up to the last that is present.
  size_t input_count() const { return inputs_.size(); }
  std::vector<ValueId> Inputs();

  int64_t output_count() const { return output_count_; }
  // For the outputs after the first, in order.
  void AddOutput(ValueId value) { later_outputs_.push_back(value); }
  const std::vector<ValueId>& later_outputs() const { return later_outputs_; }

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
  bool Flag(std::string_view name, bool absent = false) { return Int(name, absent ? 1 : 0) != 0; }
  double Float(std::string_view name, double absent) { return Number(name, absent); }
  // In capitals, as the IR has them. With no `allowed`, the IR checks it.
  std::string Choice(std::string_view name, std::string_view absent, const Texts& allowed = {});
  // From 0 to before the rank.
  int64_t Axis(int64_t absent, int64_t rank) { return ResolvedAxis(Int("axis", absent), rank); }
  int64_t ResolvedAxis(int64_t axis, int64_t rank);
  // 0 stands for an absent one.
  DataType TypeAttribute(std::string_view name, DataType absent);
  void Ignore(const std::string& name) { attributes_.erase(name); }
  // Lists that later opsets moved from an attribute to an input. Its length is known.
  std::optional<Expression> ListFromAttributeOrInput(std::string_view name, size_t index);

  template <typename T>
  bool AttributeIs(std::string_view name) const {
    const auto found = attributes_.find(name);
    return found != attributes_.end() && std::holds_alternative<T>(found->second);
  }

  // For a lowering that hands the node on to another. The input must be present.
  void SetInput(size_t index, ValueId value) { inputs_[index] = value; }
  void SetAttribute(const std::string& name, Dims value) { attributes_[name] = std::move(value); }

  // All that are left, as the IR's.
  Attributes TakeAttributes();

  // The first error, or else one for an attribute that is left.
  absl::Status Finish() const;

 private:
  template <typename T>
  T Number(std::string_view name, T absent) {
    const std::vector<T> list = Take<std::vector<T>>(name).value_or(std::vector<T>{absent});
    if (list.size() == 1) return list[0];
    Fail(InvalidArgument("attribute '", name, "' must be one number"));
    return absent;
  }

  Dequantizations& dequantizations_;
  int64_t opset_;
  std::vector<std::optional<ValueId>> inputs_;
  int64_t output_count_;
  AttributeMap attributes_;
  std::vector<ValueId> later_outputs_;
};

}  // namespace quern::onnx_import
