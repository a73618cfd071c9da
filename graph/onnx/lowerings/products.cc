// Matrix products, of floats and of quantized integers.
#include "graph/onnx/lowerings/block_weights.h"
#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/lowerings/quantized.h"

namespace quern::onnx_import {
namespace {

// As in NumPy, either may be a vector.
Expression Multiply(Expression left, Expression right) {
  Dims added_axes;
  if (left.rank() == 1) {
    left = left.Unsqueeze({0});
    added_axes.push_back(-2);
  }
  if (right.rank() == 1) {
    right = right.Unsqueeze({1});
    added_axes.push_back(-1);
  }
  const Expression product = MatrixProduct(left, right);
  return added_axes.empty() ? product : product.Squeeze(added_axes);
}

// A list of parameters has one for each row of a left operand, or each column of a right one.
Expression ForRows(Expression parameter, const Quantized& right) {
  return parameter.rank() == 1 && right.stored.rank() > 1 ? parameter.Unsqueeze({1}) : parameter;
}

Expression IntegerSums(Quantized left, const Quantized& right) {
  if (NeedsZeroPointInputs(left, right) && left.stored.rank() > 0 && right.stored.rank() > 1) {
    const bool is_vector = left.stored.rank() == 1;
    const Expression sums =
        (is_vector ? left.stored.Unsqueeze({0}) : left.stored)
            .Emit("IntegerMatMul", {right.stored, left.zero_point, right.zero_point});
    return is_vector ? sums.Squeeze({-2}) : sums;
  }
  left.zero_point = ForRows(left.zero_point, right);
  const Expression depth = right.stored.Extent(right.stored.rank() == 1 ? 0 : -2),
                   one = depth.List({1});
  const auto multiply = [](Expression a, Expression b, auto /*bias*/) { return Multiply(a, b); };
  return IntegerProduct({multiply, left.stored.rank() == 1 ? depth : Concatenate({one, depth}),
                         right.stored.rank() == 1 ? depth : Concatenate({depth, one})},
                        left, right);
}

Expression ScaledProduct(Expression sums, const Quantized& left, const Quantized& right) {
  return sums.To(DataType::kFloat32) *
         (ForRows(left.scale, right).To(DataType::kFloat32) * right.scale.To(DataType::kFloat32));
}

Expression Matrix(Expression x, bool transposed) {
  if (x.rank() != 2) x.emitter().Fail(InvalidArgument("expected a matrix, got ", x.type()));
  return transposed ? x.Transpose({1, 0}) : x;
}

// Of inputs 0 and 1 as `arrange` gives them, on the integers behind them if there are any.
template <typename Arrange>
Expression Product(OnnxNode& node, std::optional<int64_t> column_axis, Arrange arrange) {
  const auto real = [&] { return Multiply(arrange(0, node.Input(0)), arrange(1, node.Input(1))); };
  std::optional<Quantized> left = Quantized::Behind(node, 0),
                           right = Quantized::Behind(node, 1, column_axis);
  if (!left || !right) {
    const std::optional<Expression> by_blocks =
        ProductWithBlockWeights(node, arrange(0, node.Input(0)), column_axis.value_or(0));
    return by_blocks ? *by_blocks : real();
  }
  left->stored = arrange(0, left->stored);
  right->stored = arrange(1, right->stored);
  const Expression exact = RealMatrixProduct(*left, *right).To(node.Input(0).data_type());
  return Branch(FitsInt32(right->stored.Extent(right->stored.rank() == 1 ? 0 : -2)), exact, real());
}

ValueId MatMul(OnnxNode& node) {
  const int64_t rank = node.Input(1).rank();
  return Product(node, rank > 1 ? std::optional(rank - 1) : std::nullopt,
                 [](int, Expression x) { return x; });
}

Expression Times(Expression x, double factor) { return factor == 1 ? x : x * factor; }

ValueId Gemm(OnnxNode& node) {
  const bool transposed[] = {node.Flag("transA"), node.Flag("transB")};
  const double alpha = node.Float("alpha", 1), beta = node.Float("beta", 1);
  const Expression product = Product(node, transposed[1] ? 0 : 1, [&](int index, Expression x) {
    return Matrix(x, transposed[index]);
  });
  const bool adds = node.HasInput(2) && beta != 0;
  // Integers are exact with whole factors, and are otherwise truncated once, at the end.
  const bool exact = KeepsIntegers(product, alpha) && (!adds || KeepsIntegers(product, beta));
  const auto term = [&](Expression x, double factor) {
    if (!IsInteger(x.data_type())) return Times(x, factor);
    return Times(x.To(exact ? DataType::kInt64 : DataType::kFloat64), factor);
  };
  const Expression scaled = term(product, alpha);
  return (adds ? scaled + term(node.Input(2), beta) : scaled).To(product.data_type());
}

ValueId QLinearMatMul(OnnxNode& node) {
  const Quantized left = Quantized::FromInputs(node, 0), right = Quantized::FromInputs(node, 3);
  return QuantizeOutput(node, RealMatrixProduct(left, right), 6, DataType::kUint8);
}

Expression BiasedProduct(OnnxNode& node, const Quantized& left, const Quantized& right,
                         size_t bias) {
  const Expression product = RealMatrixProduct(left, right);
  return (node.HasInput(bias) ? product + node.Input(bias).To(DataType::kFloat32) : product)
      .To(right.scale.data_type());
}

ValueId DynamicQuantizeMatMul(OnnxNode& node) {
  const Quantized left = Quantized::Dynamically(node.Input(0));
  return BiasedProduct(node, left, Quantized::FromInputs(node, 1), 4);
}

ValueId MatMulIntegerToFloat(OnnxNode& node) {
  const Quantized left = Quantized::FromInputs(node, 0, 2, 4);
  return BiasedProduct(node, left, Quantized::FromInputs(node, 1, 3, 5), 6);
}

ValueId QGemm(OnnxNode& node) {
  Quantized left = Quantized::FromInputs(node, 0), right = Quantized::FromInputs(node, 3);
  left.stored = Matrix(left.stored, node.Flag("transA"));
  right.stored = Matrix(right.stored, node.Flag("transB"));
  const Expression sums = IntegerSums(left, right);
  const Expression real =
      Times(ScaledProduct(node.HasInput(6) ? sums + node.Input(6) : sums, left, right),
            node.Float("alpha", 1));
  return node.HasInput(7) ? QuantizeOutput(node, real, 7, left.stored.data_type()) : real;
}

}  // namespace

Expression RealMatrixProduct(const Quantized& left, const Quantized& right) {
  return ScaledProduct(IntegerSums(left, right), left, right);
}

void AddProducts(LoweringTable& table) {
  table["Gemm"] = Gemm;
  table["MatMul"] = MatMul;
  table["MatMulInteger"] = [](OnnxNode& node) {
    return IntegerSums(Quantized::FromIntegers(node, 0, 2), Quantized::FromIntegers(node, 1, 3));
  };
  table["QLinearMatMul"] = QLinearMatMul;
  table["com.microsoft.DynamicQuantizeMatMul"] = DynamicQuantizeMatMul;
  table["com.microsoft.MatMulIntegerToFloat"] = MatMulIntegerToFloat;
  table["com.microsoft.QGemm"] = QGemm;
}

}  // namespace quern::onnx_import
