#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/ir/graph_builder.h"

namespace quern {

// Writes one described node as several of the IR's.
//
// Errors are sticky, so that a lowering reads as the formula it is: after the first, Emit does
// nothing and returns a stand-in. The caller then reports status().
class NodeEmitter {
 public:
  NodeEmitter(GraphBuilder& builder, std::string name)
      : builder_(builder), name_(std::move(name)) {}

  GraphBuilder& builder() const { return builder_; }
  const std::string& name() const { return name_; }

  Value Describe(ValueId id) const { return builder_.value(id); }
  TensorType Type(ValueId id) const { return builder_.value(id).type; }
  std::optional<Tensor> Constant(ValueId id) const { return builder_.value(id).constant; }

  // For an operator that may have several outputs.
  std::vector<ValueId> EmitAll(std::string_view op, std::vector<ValueId> inputs,
                               Attributes attributes);
  ValueId Emit(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {}) {
    return EmitAll(op, std::move(inputs), std::move(attributes))[0];
  }
  ValueId Elemwise(const std::string& mode, std::vector<ValueId> inputs) {
    return Emit("Elemwise", std::move(inputs), {{"mode", mode}});
  }
  ValueId Transpose(ValueId input, const Dims& permutation) {
    return Emit("Transpose", {input}, {{"permutation", permutation}});
  }
  ValueId Reshape(ValueId input, const Dims& target) {
    return Emit("Reshape", {input, EmitInts(target)});
  }
  // Emits nothing if the input has that type.
  ValueId Convert(ValueId input, DataType type);
  // The same for a step of a formula, in which a 16-bit float may carry more bits than its type
  // has.
  ValueId ConvertLoosely(ValueId input, DataType type);

  ValueId EmitConstant(Tensor tensor) { return builder_.AddConstant(std::move(tensor)); }
  ValueId EmitInts(const Dims& values) { return EmitConstant(Tensor::FromInts(values)); }
  ValueId EmitScalar(double value, DataType type);
  ValueId EmitVariable(const std::string& name, Tensor initial);

  // Returns a stand-in for the result.
  ValueId Fail(const absl::Status& status);
  const absl::Status& status() const { return status_; }

 private:
  GraphBuilder& builder_;
  std::string name_;
  absl::Status status_;
};

}  // namespace quern
