#include "graph/onnx/lowerings/formulas.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace quern::onnx_import {
namespace {

// The axes from 0 to before the rank that the list lacks, in order.
Expression OtherAxes(Expression axes, int64_t rank) {
  const Expression listed =
      axes.List(Dims(rank, 0)).Emit("Scatter", {axes, axes.Scalar(1).Broadcast(axes.Shape())});
  return listed.Emit("TopIndices", {axes.List({rank - axes.KnownExtent(0)})},
                     {{"order", "SMALLEST"}});
}

}  // namespace

Expression Widened(Expression x) {
  if (!IsFloat(x.data_type())) return x.To(DataType::kFloat64);
  return ElementBytes(x.data_type()) == 2 ? x.To(DataType::kFloat32) : x;
}

Expression AsStored(Expression x) {
  if (!IsFloat(x.data_type()) || ElementBytes(x.data_type()) != 2) return x;
  return {x.emitter(), x.emitter().Convert(x, DataType::kFloat32)};
}

bool KeepsIntegers(Expression x, double number) {
  return IsInteger(x.data_type()) && number == std::round(number) && std::abs(number) < 0x1p63;
}

std::optional<Floats> KnownNumbers(Expression x) {
  const std::optional<Tensor> known = x.constant();
  if (!known) return std::nullopt;
  const auto doubles = [](auto values) { return Floats(values.begin(), values.end()); };
  switch (x.data_type().storage()) {
    case DataType::kFloat64:
      return doubles(known->values<double>());
    case DataType::kFloat32:
      return doubles(known->values<float>());
    case DataType::kFloat16:
      return doubles(known->values<_Float16>());
    case DataType::kBfloat16: {
      Floats numbers;
      for (const uint32_t bits : known->values<uint16_t>())
        numbers.push_back(std::bit_cast<float>(bits << 16));
      return numbers;
    }
    default: {
      const absl::StatusOr<Dims> integers = known->ToInts();
      return integers.ok() ? std::optional(doubles(*integers)) : std::nullopt;
    }
  }
}

Expression Power(Expression x, double exponent) {
  // PowC rounds its exponent to float32, and then to a whole number if that is near.
  const double rounded = static_cast<float>(exponent), whole = std::round(exponent);
  const bool suits = exponent == whole
                         ? rounded == exponent
                         : std::abs(rounded - whole) > std::numeric_limits<float>::epsilon() &&
                               (rounded == exponent || x.data_type() != DataType::kFloat64);
  if (suits) return x.Emit("PowC", {}, {{"exponent", Floats{exponent}}});
  return Binary("POW", x.To(DataType::kFloat64), exponent).To(x.data_type());
}

Expression LeakyRelu(Expression x, double alpha) {
  return alpha > 0 && alpha <= 1 ? Max(x * alpha, x) : Min(x, 0) * alpha + Max(x, 0);
}

Expression LogSoftmax(Expression input, int64_t axis) {
  const Expression x = Widened(input), shifted = x - x.Reduce("MAX", {axis});
  return (shifted - shifted.Apply("EXP").Reduce("SUM", {axis}).Apply("LOG")).To(input.data_type());
}

Expression SafeFactor(Expression sum_of_squares) {
  // The square of any term beyond the threshold, times the factor, is a normal number.
  const bool in_double = sum_of_squares.data_type() == DataType::kFloat64;
  const double threshold = in_double ? 0x1p400 : 0x1p60, factor = in_double ? 0x1p600 : 0x1p90;
  const auto number = [&](double value) { return sum_of_squares.Scalar(value); };
  return Less(sum_of_squares, 1 / threshold)
      .Select(number(factor),
              Less(threshold, sum_of_squares).Select(number(1 / factor), number(1)));
}

Expression CheckedIndices(Expression indices, Expression extent) {
  return extent.Iota().Gather(indices);
}

Expression GatherElements(Expression data, Expression indices, int64_t axis) {
  return data.Emit("GatherElements", {indices}, {{"axis", Dims{axis}}});
}

Expression Diagonals(Expression extents) {
  return extents.Part(0, 1, 2).Iota() - extents.Part(0, 0, 1).Iota().Unsqueeze({1});
}

Expression WithoutAxes(Expression x, Expression axes) {
  if (const std::optional<Tensor> known = axes.constant()) return x.Squeeze(*known->ToInts());
  return x.Reshape({x.Shape().Gather(OtherAxes(axes, x.rank()))});
}

Expression WithAxes(Expression x, Expression axes) {
  if (const std::optional<Tensor> known = axes.constant()) return x.Unsqueeze(*known->ToInts());
  // Reshape refuses a rank that is too high.
  const int64_t rank = std::min(x.rank() + axes.KnownExtent(0), kMaxRank + 1);
  return x.Reshape({x.List(Dims(rank, 1)).Emit("Scatter", {OtherAxes(axes, rank), x.Shape()})});
}

Expression MatrixProduct(Expression left, Expression right) {
  if (!IsInteger(left.data_type())) return left.Emit("MatMul", {right});
  // Unlike broadcasting, this refuses a depth of 1 that meets another.
  const Expression checked = left.Reshape({left.ShapeWith(left.rank() - 1, right.Extent(-2))});
  return (checked.Unsqueeze({-1}) * right.Unsqueeze({-3})).Reduce("SUM", {-2}).Squeeze({-2});
}

}  // namespace quern::onnx_import
