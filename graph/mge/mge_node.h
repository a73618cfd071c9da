#pragma once

#include <span>

#include "absl/container/flat_hash_map.h"
#include "graph/ir/expression.h"
#include "graph/mge/network.h"

namespace quern::mge {

// For each image in a blocked layout that a layer has given, the same image as [N, C, H, W].
using PlainImages = absl::flat_hash_map<ValueId, ValueId>;

// One of MegEngine's operators while it is written as Quern's. Errors are sticky.
class MgeNode : public NodeEmitter {
 public:
  struct Surroundings {
    GraphBuilder& builder;
    uint32_t release;
    PlainImages& plain_images;
  };

  MgeNode(Surroundings surroundings, const Operation& operation, std::vector<ValueId> inputs)
      : NodeEmitter(surroundings.builder, operation.name),
        surroundings_(surroundings),
        operation_(operation),
        inputs_(std::move(inputs)) {}

  const Operation& operation() const { return operation_; }
  uint32_t release() const { return surroundings_.release; }
  PlainImages& plain_images() const { return surroundings_.plain_images; }

  size_t input_count() const { return inputs_.size(); }
  Expression Input(size_t index);
  // There is at least one.
  std::vector<Expression> Inputs();
  // MegEngine computes shapes in int32 and float32, and Quern in int64.
  Expression InputAsList(size_t index) { return Input(index).To(DataType::kInt64); }

  Expression Refuse(const absl::Status& status) { return {*this, Fail(status)}; }
  // The name with this number. An empty name is one that Quern does not support.
  std::string Choose(std::string_view what, uint32_t number,
                     std::initializer_list<std::string_view> names);
  // As the operator's output type, if the file gives one.
  Expression AsOutputType(Expression result);

 private:
  const Surroundings surroundings_;
  const Operation& operation_;
  const std::vector<ValueId> inputs_;
};

// As MegEngine converts: quantizing rounds ties away from zero.
Expression Converted(Expression x, DataType type);
// A quantized tensor as float32. Any other stays as it is.
Expression Dequantized(Expression x);
// For a function that averages or picks elements, and that takes only floats.
Expression OnStoredValues(Expression x, absl::FunctionRef<Expression(Expression)> function);

}  // namespace quern::mge
