#include "graph/onnx/lowerings/normalizations.h"

#include <algorithm>
#include <numeric>

#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/lowerings/training.h"

namespace quern::onnx_import {
namespace {

double Epsilon(OnnxNode& node) { return node.Float("epsilon", 1e-5F); }

ValueId BatchNormalization(OnnxNode& node) {
  if (node.Flag("training_mode")) return BatchNormalizationInTraining(node);
  node.Ignore("momentum");
  if (!node.Flag("spatial", true)) {
    return node.Fail(Unimplemented("only statistics per channel are supported"));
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

// Inputs 1 and 2 are a scale and a bias, each with `count` elements.
ValueId NormalizeWithLists(OnnxNode& node, int64_t groups, Expression count) {
  const Expression x = node.Input(0);
  return NormalizeGroups(x, node.Input(1).Reshape({count}), node.Input(2).Reshape({count}), groups,
                         Epsilon(node))
      .To(x.data_type());
}

ValueId InstanceNormalization(OnnxNode& node) {
  return NormalizeWithLists(node, 0, node.Input(0).Extent(1));
}

ValueId GroupNormalization(OnnxNode& node) {
  node.Ignore("stash_type");
  const int64_t groups = node.Int("num_groups", 0);
  if (groups <= 0)
    return node.Fail(InvalidArgument("expected a positive num_groups, got ", groups));
  // Opset 18 has one scale for each group.
  return NormalizeWithLists(node, groups,
                            node.opset() < 21 ? node.List({groups}) : node.Input(0).Extent(1));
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
  const DataType statistics = node.TypeAttribute("stash_type", DataType::kFloat32);
  const Expression x = node.Input(0), scale = node.Input(1);
  const int64_t axis = node.Axis(-1, x.rank());
  // The kernel works along one axis.
  const bool is_last = axis == x.rank() - 1;
  const Moments moments(
      is_last ? x : x.Reshape({x.Extents(Range(0, axis)), x.Size(axis, x.rank())}), {axis},
      /*centres=*/false);
  const Expression inverse = moments.InverseDeviation(Epsilon(node)), y = moments.x * inverse;
  // Only ONNX Runtime's form has this output.
  if (node.output_count() > 1)
    node.AddOutput(inverse.Unsqueeze(Range(axis + 1, x.rank())).To(statistics));
  return ((is_last ? y : y.Reshape({x.Shape()})) * scale.To(y.data_type())).To(scale.data_type());
}

ValueId MeanVarianceNormalization(OnnxNode& node) {
  const Moments moments(node.Input(0), node.Take<Dims>("axes").value_or(Dims{0, 2, 3}));
  return (moments.centred / (moments.variance.Apply("SQRT") + 1e-9)).To(node.Input(0).data_type());
}

ValueId LpNormalization(OnnxNode& node) {
  const Expression x = node.Input(0);
  const int64_t axis = node.Axis(-1, x.rank()), last = x.rank() - 1, order = node.Int("p", 2);
  if (order != 1 && order != 2)
    return node.Fail(InvalidArgument("expected p to be 1 or 2, got ", order));
  return Widened(x)
      .MoveAxis(axis, last)
      .Emit("LayerNormalization", {}, {{"mode", order == 1 ? "L1" : "L2"}, {"epsilon", Floats{0}}})
      .MoveAxis(last, axis)
      .To(x.data_type());
}

// Over a window of `size` channels around each, with zeros beyond the ends.
Expression SumOfNeighbours(Expression x, int64_t size) {
  // Up to this many shifted views add up in the same pass as the rest of the formula.
  constexpr int64_t kMaxViews = 9;
  const int64_t before = (size - 1) / 2, after = size / 2;
  if (size > kMaxViews) {
    const Expression planes =
        x.Reshape({x.Extent(0), x.List({1}), x.Extent(1), x.Size(2, x.rank())});
    const Expression mean = planes.Emit("Pooling", {},
                                        {{"mode", "AVERAGE_WITH_PADDING"},
                                         {"window", Dims{size, 1}},
                                         {"pads", Dims{before, 0, after, 0}}});
    return mean.Reshape({x.Shape()}) * size;
  }
  const auto zeros = [&](int64_t count) {
    return x.Scalar(0).Broadcast(x.ShapeWith(1, x.List({count})));
  };
  const Expression padded = Concatenate({zeros(before), x, zeros(after)}, 1);
  std::vector<Expression> views;
  views.reserve(size);
  for (int64_t i = 0; i < size; ++i) views.push_back(padded.Slice(1, x.List({i}), x.Extent(1) + i));
  return std::accumulate(views.begin() + 1, views.end(), views[0]);
}

ValueId Lrn(OnnxNode& node) {
  const Expression x = Widened(node.Input(0));
  const int64_t size = node.Int("size", 0);
  if (size <= 0) return node.Fail(InvalidArgument("expected a positive size, got ", size));
  const double factor = node.Float("alpha", 1e-4F) / static_cast<double>(size);
  const Expression base = SumOfNeighbours(x * x, size) * factor + node.Float("bias", 1);
  return (Power(base, -node.Float("beta", 0.75)) * x).To(node.Input(0).data_type());
}

}  // namespace

Expression NormalizeGroups(Expression x, Expression scale, Expression bias, int64_t groups,
                           double epsilon) {
  const Expression wide = Widened(x);
  return wide.Emit("GroupNormalization", {scale.To(wide.data_type()), bias.To(wide.data_type())},
                   {{"groups", Dims{groups}}, {"epsilon", Floats{epsilon}}});
}

void AddNormalizations(LoweringTable& table) {
  table["BatchNormalization"] = BatchNormalization;
  table["GroupNormalization"] = GroupNormalization;
  table["InstanceNormalization"] = InstanceNormalization;
  table["LRN"] = Lrn;
  table["LayerNormalization"] = LayerNormalization;
  table["LpNormalization"] = LpNormalization;
  table["MeanVarianceNormalization"] = MeanVarianceNormalization;
  table["RMSNormalization"] = table["SimplifiedLayerNormalization"] = RmsNormalization;
}

}  // namespace quern::onnx_import
