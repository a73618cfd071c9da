// The normalizations that ONNX Runtime's optimizers join to the sums before them.
#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/lowerings/normalizations.h"

namespace quern::onnx_import {
namespace {

// A list with one element for each along the last axis of x, in the type of x.
Expression ListForLastAxis(Expression list, Expression x) {
  return list.Reshape({x.Extent(-1)}).To(x.data_type());
}

// The simplified form neither centres nor has a beta.
ValueId SkipLayerNormalization(OnnxNode& node, bool centres) {
  const DataType type = node.Input(0).data_type();
  const size_t bias = centres ? 4 : 3;
  Expression sum = Widened(node.Input(0));
  // In this order, both sums can join the product before them.
  if (node.HasInput(bias)) sum = sum + ListForLastAxis(node.Input(bias), sum);
  sum = sum + Widened(node.Input(1));
  const Moments moments(sum, {-1}, centres);
  const Expression inverse = moments.InverseDeviation(node.Float("epsilon", 1e-12F));
  Expression y = moments.centred * inverse * ListForLastAxis(node.Input(2), sum);
  if (centres && node.HasInput(3)) y = y + ListForLastAxis(node.Input(3), sum);
  node.AddOutput(moments.mean.Broadcast(inverse.Shape()).To(DataType::kFloat32));
  node.AddOutput(inverse.To(DataType::kFloat32));
  node.AddOutput(sum.To(type));
  return y.To(type);
}

ValueId GroupNorm(OnnxNode& node, bool has_skip) {
  const Expression given = node.Input(0);
  const int64_t groups = node.Int("groups", 0), activation = node.Int("activation", 0);
  if (given.rank() != 4 || groups <= 0 || (activation != 0 && activation != 1)) {
    return node.Fail(
        InvalidArgument("expected an image, positive groups and an activation of 0 or 1, got ",
                        given.type(), ", ", groups, " and ", activation));
  }
  const int64_t axis = node.Flag("channels_last", true) ? 3 : 1;
  const Expression channels = given.Extent(axis);
  Expression x = Widened(given);
  if (has_skip) {
    if (node.HasInput(4)) x = x + Widened(node.Input(4)).Reshape({channels}).Along(axis, 4);
    const Expression skip = Widened(node.Input(3));
    x = x + (skip.rank() == 2 ? skip.Unsqueeze({2, 3}).MoveAxis(1, axis) : skip);
    node.AddOutput(x.To(given.data_type()));
  }
  const Expression y =
      NormalizeGroups(x.MoveAxis(axis, 1), node.Input(1).Reshape({channels}),
                      node.Input(2).Reshape({channels}), groups, node.Float("epsilon", 1e-5F));
  return (activation == 1 ? y.Apply("SILU") : y).MoveAxis(1, axis).To(given.data_type());
}

ValueId EmbedLayerNormalization(OnnxNode& node) {
  const auto look_up = [&](Embeddings::Table table, Expression rows) {
    return node.Input(table).Gather(rows);
  };
  return EmbedAndNormalize(node, {look_up, node.Input(5), node.Input(6), /*positions_input=*/8});
}

}  // namespace

Expression EmbedAndNormalize(OnnxNode& node, const Embeddings& embeddings) {
  constexpr size_t kIds = 0, kSegmentIds = 1, kMask = 7;
  // It only guides ONNX Runtime's shape inference.
  node.Ignore("mask_index_type");
  const Expression ids = node.Input(kIds);
  if (ids.rank() != 2)
    return node.Refuse(InvalidArgument("expected input_ids of 2 axes, got ", ids.type()));
  const Expression words = embeddings.look_up(Embeddings::kWords, ids),
                   positions = node.HasInput(embeddings.positions_input)
                                   ? node.Input(embeddings.positions_input)
                                   : ids.Extent(1).Iota();
  Expression sum = Widened(words) + Widened(embeddings.look_up(Embeddings::kPositions, positions));
  if (node.HasInput(kSegmentIds))
    sum = sum + Widened(embeddings.look_up(Embeddings::kSegments, node.Input(kSegmentIds)));
  node.AddOutput(
      node.HasInput(kMask)
          ? Equal(node.Input(kMask), 1).To(DataType::kInt32).Reduce("SUM", {1}).Squeeze({1})
          : node.Scalar(0, DataType::kInt32).Broadcast(ids.Extent(0)));
  node.AddOutput(sum.To(words.data_type()));
  const Moments moments(sum, {-1});
  const Expression standard =
      moments.centred * moments.InverseDeviation(node.Float("epsilon", 1e-12F));
  return (standard * ListForLastAxis(embeddings.gamma, sum) + ListForLastAxis(embeddings.beta, sum))
      .To(words.data_type());
}

void AddFusedNormalizations(LoweringTable& table) {
  table["com.microsoft.EmbedLayerNormalization"] = EmbedLayerNormalization;
  table["com.microsoft.GroupNorm"] = [](OnnxNode& node) {
    return GroupNorm(node, /*has_skip=*/false);
  };
  table["com.microsoft.SkipGroupNorm"] = [](OnnxNode& node) {
    return GroupNorm(node, /*has_skip=*/true);
  };
  table["com.microsoft.SkipLayerNormalization"] = [](OnnxNode& node) {
    return SkipLayerNormalization(node, /*centres=*/true);
  };
  table["com.microsoft.SkipSimplifiedLayerNormalization"] = [](OnnxNode& node) {
    return SkipLayerNormalization(node, /*centres=*/false);
  };
}

}  // namespace quern::onnx_import
