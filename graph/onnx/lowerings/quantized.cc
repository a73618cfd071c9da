#include "graph/onnx/lowerings/quantized.h"

#include <algorithm>

#include "graph/onnx/lowerings/data_types.h"
#include "graph/onnx/lowerings/formulas.h"

namespace quern::onnx_import {
namespace {

// If the zero points have 8 bits, and are constant and all the same.
std::optional<int64_t> CommonZeroPoint(Expression zero_point) {
  const std::optional<Tensor> known = zero_point.constant();
  if (!known || ElementBytes(zero_point.data_type()) != 1 || known->bytes().empty())
    return std::nullopt;
  if (known->bytes().find_first_not_of(known->bytes()[0]) != std::string::npos) return std::nullopt;
  return zero_point.data_type() == DataType::kInt8 ? int64_t{known->values<int8_t>()[0]}
                                                   : int64_t{known->values<uint8_t>()[0]};
}

// If the IR has a type for it, which converts in one step.
std::optional<DataType> QuantizedType(Expression scale, Expression zero_point) {
  const std::optional<Tensor> factor = scale.constant();
  const std::optional<int64_t> zero = CommonZeroPoint(zero_point);
  if (!zero || !factor || factor->type() != TensorType{DataType::kFloat32, {}}) return std::nullopt;
  const absl::StatusOr<DataType> type =
      DataType::Quantized(zero_point.data_type().storage(), factor->values<float>()[0], *zero);
  return type.ok() ? std::optional(*type) : std::nullopt;
}

// A scale of 0 gives plain integers.
Expression Reinterpret(Expression x, double scale = 0, int64_t zero_point = 0) {
  return x.Emit("Reinterpret", {}, {{"scale", Floats{scale}}, {"zero_point", Dims{zero_point}}});
}

Expression ZeroPoint(OnnxNode& node, size_t index, DataType type) {
  const Expression zero_point = node.InputOr(index, 0, type.storage());
  if (IsInteger(type.storage()) && (!type.quantized() || HasFourBits(type)) &&
      (!node.HasInput(index) || zero_point.data_type() == type)) {
    return Collapsed(PlainIntegers(zero_point));
  }
  return node.Refuse(InvalidArgument("expected integers and a zero point of one type, got ", type,
                                     " and ", zero_point.data_type()));
}

}  // namespace

Expression Collapsed(Expression parameter) {
  return parameter.type().elements() == 1 ? parameter.AsScalar() : parameter;
}

Expression PlainIntegers(Expression x) {
  if (!HasFourBits(x.data_type())) return x;
  const std::optional<Tensor> known = x.constant();
  if (!known) return Reinterpret(x);
  // Zero points must stay constants, to become part of a type.
  return {x.emitter(), x.emitter().EmitConstant(
                           known->Reinterpreted({x.data_type().storage(), x.type().shape}))};
}

Quantized Quantized::FromInputs(OnnxNode& node, size_t first) {
  return FromInputs(node, first, first + 1, first + 2);
}

Quantized Quantized::FromInputs(OnnxNode& node, size_t stored, size_t scale, size_t zero_point) {
  return {PlainIntegers(node.Input(stored)), Collapsed(node.Input(scale)),
          ZeroPoint(node, zero_point, node.Input(stored).data_type())};
}

Quantized Quantized::Dynamically(Expression real) {
  NodeEmitter& emitter = real.emitter();
  std::vector<ValueId> results = emitter.EmitAll("DynamicQuantize", {real}, {});
  // After an error there is only a stand-in.
  results.resize(3, ValueId{results[0]});
  return {{emitter, results[0]}, {emitter, results[1]}, {emitter, results[2]}};
}

Quantized Quantized::FromIntegers(OnnxNode& node, size_t stored, size_t zero_point) {
  return {PlainIntegers(node.Input(stored)), node.Scalar(1, DataType::kFloat32),
          ZeroPoint(node, zero_point, node.Input(stored).data_type())};
}

std::optional<Quantized> Quantized::Behind(OnnxNode& node, size_t input,
                                           std::optional<int64_t> axis) {
  const auto found = node.dequantizations().find(node.Input(input));
  if (found == node.dequantizations().end()) return std::nullopt;
  const Dequantization& source = found->second;
  if (ElementBytes(node.Type(source.stored).data_type) != 1 || source.block_size > 0 ||
      (source.axis && source.axis != axis)) {
    return std::nullopt;
  }
  return Quantized{PlainIntegers(node.Wrap(source.stored)), node.Wrap(source.scale),
                   node.Wrap(source.zero_point)};
}

Expression Quantized::Real() const {
  if (const std::optional<DataType> type = QuantizedType(scale, zero_point)) {
    return Reinterpret(stored, type->scale(), type->zero_point()).To(DataType::kFloat32);
  }
  const DataType real = DataType::kFloat32;
  return ((stored.To(real) - zero_point.To(real)) * scale.To(real)).To(scale.data_type());
}

Expression Quantize(Expression real, Expression scale, Expression zero_point) {
  if (const std::optional<DataType> type = QuantizedType(scale, zero_point))
    return Reinterpret(real.To(*type));
  const Expression divisor = Widened(scale);
  const Expression steps =
      (real.To(divisor.data_type()) / divisor).To(DataType::kFloat32).Apply("ROUND_EVEN");
  return (steps + zero_point.To(DataType::kFloat32)).To(zero_point.data_type());
}

Expression QuantizeOutput(OnnxNode& node, Expression real, size_t scale, DataType type) {
  return Quantize(real, node.Input(scale).AsScalar().To(DataType::kFloat32),
                  node.InputOr(scale + 1, 0, type).AsScalar());
}

Expression OnRealValues(OnnxNode& node, Expression (*formula)(OnnxNode&, Expression)) {
  return QuantizeOutput(node, formula(node, Quantized::FromInputs(node, 0).Real()), 3,
                        node.Input(0).data_type());
}

Expression IntegerProduct(const Bilinear& product, const Quantized& left, const Quantized& right,
                          std::optional<Expression> bias) {
  // Kernels take off a common zero point. Any other comes off afterwards, by linearity.
  const std::optional<int64_t> left_zero = CommonZeroPoint(left.zero_point),
                               right_zero = CommonZeroPoint(right.zero_point);
  const auto ones = [](const Quantized& operand, Expression shape) {
    return Reinterpret(operand.stored.Scalar(1), 1).Broadcast(shape);
  };
  const auto left_times = [&](Expression other, std::optional<ValueId> shift = {}) {
    const Expression sum = Reinterpret(
        product.apply(Reinterpret(left.stored, 1, left_zero.value_or(0)), other, shift));
    if (left_zero) return sum;
    return sum - left.zero_point.To(DataType::kInt32) *
                     Reinterpret(product.apply(ones(left, product.left_shape), other, {}));
  };
  const Expression sum =
      left_times(Reinterpret(right.stored, 1, right_zero.value_or(0)),
                 bias ? std::optional<ValueId>(Reinterpret(*bias, 1)) : std::nullopt);
  return right_zero ? sum
                    : sum - right.zero_point.To(DataType::kInt32) *
                                left_times(ones(right, product.right_shape));
}

bool NeedsZeroPointInputs(const Quantized& left, const Quantized& right) {
  return left.zero_point.rank() == 0 && right.zero_point.rank() <= 1 &&
         IsStatic(right.zero_point.type().shape) &&
         !(CommonZeroPoint(left.zero_point) && CommonZeroPoint(right.zero_point));
}

Expression FitsInt32(Expression depth) {
  return AtMost(depth, std::numeric_limits<int32_t>::max() / (255 * 255));
}

}  // namespace quern::onnx_import
