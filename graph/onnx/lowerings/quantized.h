// ONNX keeps scales and zero points in tensors of their own, which need not be constant.
#pragma once

#include <functional>

#include "graph/onnx/lowerings/onnx_node.h"

namespace quern::onnx_import {

// Stands for (stored - zero_point) * scale. Those two broadcast against `stored`.
struct Quantized {
  // From an input and the two after it, which are scalars if they have one element.
  static Quantized FromInputs(OnnxNode& node, size_t first);
  // From any three inputs.
  static Quantized FromInputs(OnnxNode& node, size_t stored, size_t scale, size_t zero_point);
  // As DynamicQuantizeLinear does.
  static Quantized Dynamically(Expression real);
  // With a scale of 1.
  static Quantized FromIntegers(OnnxNode& node, size_t stored, size_t zero_point);
  // What an input was dequantized from, if that has 8 bits and either one scale or a list of them
  // along the given axis. They stay a list.
  static std::optional<Quantized> Behind(OnnxNode& node, size_t input,
                                         std::optional<int64_t> axis = {});

  // In the scale's type.
  Expression Real() const;

  Expression stored, scale, zero_point;
};

// A tensor of one element becomes a scalar.
Expression Collapsed(Expression parameter);

// An integer of 4 bits as the int8 or uint8 that holds it. Any other tensor stays as it is.
Expression PlainIntegers(Expression x);

// To the zero point's type, with ties to even and saturation.
Expression Quantize(Expression real, Expression scale, Expression zero_point);
// By the input with this index and the one after it, whose type overrides `type`.
Expression QuantizeOutput(OnnxNode& node, Expression real, size_t scale, DataType type);
// For a node whose inputs are a tensor, its scale and zero point, and those of the output.
Expression OnRealValues(OnnxNode& node, Expression (*formula)(OnnxNode&, Expression));

// A product that is linear in each of its two 8-bit operands.
struct Bilinear {
  std::function<Expression(Expression, Expression, std::optional<ValueId> bias)> apply;
  // Of tensors of ones that can stand in for each operand, with a result that broadcasts.
  Expression left_shape, right_shape;
};

// The exact int32 product of the operands less their zero points, which must broadcast against it.
// The product adds the int32 bias, if there is one.
Expression IntegerProduct(const Bilinear& product, const Quantized& left, const Quantized& right,
                          std::optional<Expression> bias = {});

// Whether IntegerMatMul or IntegerConvolution would take the zero points in one step, where
// IntegerProduct needs several.
bool NeedsZeroPointInputs(const Quantized& left, const Quantized& right);

// As NumPy's matmul of the real values, but summed exactly and then scaled in float32.
Expression RealMatrixProduct(const Quantized& left, const Quantized& right);

// Whether int32 holds any sum of this many products of 8-bit differences.
Expression FitsInt32(Expression depth);

}  // namespace quern::onnx_import
