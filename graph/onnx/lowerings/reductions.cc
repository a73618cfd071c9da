// Operators that sum, rank or accumulate along axes.
#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

// Reduces over a list of axes, which need not be constant. They stay.
struct Reducer {
  Expression operator()(const std::string& mode, Expression x) const {
    if (const std::optional<Tensor> known = axes.constant())
      return x.Reduce(mode, *known->ToInts());
    const Expression target =
        x.Shape().Emit("Scatter", {axes, axes.Scalar(1).Broadcast(axes.Shape())});
    return x.Emit("Reduce", {target}, {{"mode", mode}});
  }

  Expression axes;
};

using Formula = std::function<Expression(const Reducer&, Expression)>;

Lowering Reduction(Formula formula) {
  return [formula = std::move(formula)](OnnxNode& node) {
    const Expression x = node.Input(0);
    const bool none_means_all = !node.Flag("noop_with_empty_axes");
    Expression axes = node.ListFromAttributeOrInput("axes", 1).value_or(node.List({}));
    if (axes.KnownExtent(0) == 0) axes = node.List(Range(0, none_means_all ? x.rank() : 0));
    const Expression reduced = formula({axes}, x).To(x.data_type());
    return node.Flag("keepdims", true) ? reduced : WithoutAxes(reduced, axes);
  };
}

Expression EuclideanNorm(const Reducer& reduce, Expression input) {
  const Expression x = Widened(input), factor = SafeFactor(reduce("SUM_SQR", x));
  return reduce("SUM_SQR", x * factor).Apply("SQRT") / factor;
}

Expression LogSumExp(const Reducer& reduce, Expression input) {
  const Expression x = Widened(input), largest = reduce("MAX", x);
  const Expression shift = Less(largest.Apply("ABS"), kInfinity).Select(largest, x.Scalar(0));
  return reduce("SUM", (x - shift).Apply("EXP")).Apply("LOG") + shift;
}

ValueId Accumulate(OnnxNode& node, const std::string& mode) {
  return node.Emit("Accumulate", node.Inputs(),
                   {{"mode", mode},
                    {"exclusive", Dims{node.Int("exclusive", 0)}},
                    {"reverse", Dims{node.Int("reverse", 0)}}});
}

Lowering OverClasses(Expression (*formula)(Expression, int64_t axis)) {
  return [formula](OnnxNode& node) {
    const Expression x = node.Input(0);
    const int64_t axis = node.Axis(node.opset() >= 13 ? -1 : 1, x.rank());
    if (node.opset() >= 13 || axis == x.rank() - 1) return formula(x, axis);
    // Earlier opsets take the axis together with all after it.
    return formula(x.Emit("Flatten", {}, {{"axis", Dims{axis}}}), 1).Reshape({x.Shape()});
  };
}

Expression Hardmax(Expression x, int64_t axis) {
  const Expression best = x.Emit("TopIndices", {Min(x.Extent(axis), 1)}, {{"axis", Dims{axis}}});
  return Equal(best, x.Extent(axis).Iota().Along(axis, x.rank())).To(x.data_type());
}

}  // namespace

void AddReductions(LoweringTable& table) {
  for (const auto& [name, mode] : Modes{{"ReduceMax", "MAX"},
                                        {"ReduceMean", "MEAN"},
                                        {"ReduceMin", "MIN"},
                                        {"ReduceProd", "PRODUCT"},
                                        {"ReduceSum", "SUM"},
                                        {"ReduceSumSquare", "SUM_SQR"}}) {
    table[name] =
        Reduction([mode](const Reducer& reduce, Expression x) { return reduce(mode, x); });
  }
  table["ReduceL1"] =
      Reduction([](const Reducer& reduce, Expression x) { return reduce("SUM", x.Apply("ABS")); });
  table["ReduceL2"] = Reduction(EuclideanNorm);
  table["ReduceLogSum"] = Reduction(
      [](const Reducer& reduce, Expression x) { return reduce("SUM", Widened(x)).Apply("LOG"); });
  table["ReduceLogSumExp"] = Reduction(LogSumExp);
  table["CumProd"] = [](OnnxNode& node) { return Accumulate(node, "MUL"); };
  table["CumSum"] = [](OnnxNode& node) { return Accumulate(node, "ADD"); };
  table["Hardmax"] = OverClasses(Hardmax);
  table["LogSoftmax"] = OverClasses(LogSoftmax);
  table["Softmax"] = OverClasses(
      [](Expression x, int64_t axis) { return x.Emit("Softmax", {}, {{"axis", Dims{axis}}}); });
}

}  // namespace quern::onnx_import
