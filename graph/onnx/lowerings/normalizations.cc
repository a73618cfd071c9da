#include <algorithm>

#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

double Epsilon(OnnxNode& node) { return node.Float("epsilon", 1e-5F); }

// The variance comes from the centred values, because E[x²] - E[x]² cancels when the mean is large.
struct Moments {
  Moments(Expression input, const Dims& axes)
      : x(Widened(input)),
        mean(x.Reduce("MEAN", axes)),
        centred(x - mean),
        variance((centred * centred).Reduce("MEAN", axes)) {}

  Expression InverseDeviation(double epsilon) const {
    return 1 / (variance + epsilon).Apply("SQRT");
  }
  Expression Standardized(double epsilon) const { return centred * InverseDeviation(epsilon); }

  Expression x, mean, centred, variance;
};

// Inputs 1 and 2 are a scale and a bias along axis 1.
Expression ScaleChannels(OnnxNode& node, Expression x) {
  const auto along = [&](size_t index) {
    return node.Input(index).Reshape({x.Extent(1)}).To(x.data_type()).Along(1, x.rank());
  };
  return x * along(1) + along(2);
}

ValueId BatchNormalization(OnnxNode& node) {
  node.Ignore("momentum");
  if (node.Flag("training_mode") || !node.Flag("spatial", true)) {
    return node.Fail(Unimplemented("only inference with statistics per channel is supported"));
  }
  // The statistics may be wider than the data.
  const DataType type = node.Input(0).data_type();
  const DataType widest = std::ranges::max(
      {type, node.Input(1).data_type(), node.Input(3).data_type()}, {}, ElementBytes);
  std::vector<ValueId> statistics;
  for (size_t i = 1; i < node.input_count(); ++i) statistics.push_back(node.Input(i).To(widest));
  const Expression x = node.Input(0).To(widest);
  // A vector is a batch with one channel.
  const Expression y =
      (x.rank() == 1 ? x.Unsqueeze({1}) : x)
          .Emit("BatchNormalization", statistics, {{"epsilon", Floats{Epsilon(node)}}});
  return (x.rank() == 1 ? y.Squeeze({1}) : y).To(type);
}

ValueId InstanceNormalization(OnnxNode& node) {
  const Expression x = node.Input(0);
  return ScaleChannels(node, Moments(x, Range(2, x.rank())).Standardized(Epsilon(node)))
      .To(x.data_type());
}

ValueId GroupNormalization(OnnxNode& node) {
  node.Ignore("stash_type");
  const Expression x = node.Input(0), groups = node.List({node.Int("num_groups", 0)});
  const Expression grouped =
      x.Reshape({x.Extent(0), groups, x.Extent(1) / groups, x.Size(2, x.rank())});
  const Expression standard = Moments(grouped, {2, 3}).Standardized(Epsilon(node));
  // Opset 18 has one scale for each group.
  const Expression scaled = node.opset() < 21 ? ScaleChannels(node, standard)
                                              : ScaleChannels(node, standard.Reshape({x.Shape()}));
  return scaled.Reshape({x.Shape()}).To(x.data_type());
}

ValueId LayerNormalization(OnnxNode& node) {
  const Expression x = node.Input(0);
  const DataType statistics = node.TypeAttribute("stash_type", DataType::kFloat32);
  const Moments moments(x, Range(node.Axis(-1, x.rank()), x.rank()));
  const Expression inverse_deviation = moments.InverseDeviation(Epsilon(node));
  Expression y = moments.centred * inverse_deviation * Widened(node.Input(1));
  if (node.HasInput(2)) y = y + Widened(node.Input(2));
  node.AddOutput(moments.mean.To(statistics));
  node.AddOutput(inverse_deviation.To(statistics));
  return y.To(x.data_type());
}

ValueId RmsNormalization(OnnxNode& node) {
  node.Ignore("stash_type");
  const Expression x = Widened(node.Input(0)), scale = node.Input(1);
  const Expression mean_square = (x * x).Reduce("MEAN", Range(node.Axis(-1, x.rank()), x.rank()));
  return (x * (1 / (mean_square + Epsilon(node)).Apply("SQRT")) * scale.To(x.data_type()))
      .To(scale.data_type());
}

ValueId MeanVarianceNormalization(OnnxNode& node) {
  const Moments moments(node.Input(0), node.Take<Dims>("axes").value_or(Dims{0, 2, 3}));
  return (moments.centred / (moments.variance.Apply("SQRT") + 1e-9)).To(node.Input(0).data_type());
}

ValueId LpNormalization(OnnxNode& node) {
  const Dims axes = {node.Int("axis", -1)};
  const Expression given = Widened(node.Input(0)),
                   x = given * SafeFactor(given.Reduce("SUM_SQR", axes));
  const int64_t order = node.Int("p", 2);
  if (order != 1 && order != 2)
    return node.Fail(InvalidArgument("expected p to be 1 or 2, got ", order));
  const Expression norm =
      order == 1 ? x.Apply("ABS").Reduce("SUM", axes) : x.Reduce("SUM_SQR", axes).Apply("SQRT");
  return (x / Equal(norm, 0).Select(x.Scalar(1), norm)).To(node.Input(0).data_type());
}

ValueId Lrn(OnnxNode& node) {
  const Expression x = Widened(node.Input(0));
  const int64_t size = std::max<int64_t>(node.Int("size", 0), 0);
  const Expression squares =
      (x * x).Reshape({x.Extent(0), node.List({1}), x.Extent(1), x.Size(2, x.rank())});
  const Expression mean = squares.Emit("Pooling", {},
                                       {{"mode", "AVERAGE_WITH_PADDING"},
                                        {"window", Dims{size, 1}},
                                        {"pads", Dims{(size - 1) / 2, 0, size / 2, 0}}});
  const Expression base =
      mean.Reshape({x.Shape()}) * node.Float("alpha", 1e-4F) + node.Float("bias", 1);
  return (Power(base, -node.Float("beta", 0.75)) * x).To(node.Input(0).data_type());
}

}  // namespace

void AddNormalizations(LoweringTable& table) {
  table["BatchNormalization"] = BatchNormalization;
  table["GroupNormalization"] = GroupNormalization;
  table["InstanceNormalization"] = InstanceNormalization;
  table["LRN"] = Lrn;
  table["LayerNormalization"] = LayerNormalization;
  table["LpNormalization"] = LpNormalization;
  table["MeanVarianceNormalization"] = MeanVarianceNormalization;
  table["RMSNormalization"] = RmsNormalization;
}

}  // namespace quern::onnx_import
