#include "graph/onnx/lowerings/formulas.h"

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

Expression Power(Expression x, double exponent) {
  return x.Emit("PowC", {}, {{"exponent", Floats{exponent}}});
}

Expression LeakyRelu(Expression x, double alpha) {
  return alpha > 0 && alpha <= 1 ? Max(x * alpha, x) : Min(x, 0) * alpha + Max(x, 0);
}

Expression CheckedIndices(Expression indices, Expression extent) {
  return extent.Iota().Gather(indices);
}

Expression GatherElements(Expression data, Expression indices, int64_t axis) {
  const int64_t rank = data.rank();
  if (indices.rank() != rank) {
    data.emitter().Fail(
        InvalidArgument("expected indices of rank ", rank, ", got ", indices.type()));
  }
  Expression position = data.List({0});
  for (int64_t i = 0; i < rank; ++i) {
    const Expression coordinates = i == axis ? indices : indices.Extent(i).Iota().Along(i, rank);
    position = position * data.Extent(i) + CheckedIndices(coordinates, data.Extent(i));
  }
  return data.Flat().Gather(position);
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
