// Losses over classes, which lie along axis 1.
#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

// Input 1 has the targets, and input 2 may have a weight for each class.
Expression NegativeLogLikelihood(OnnxNode& node, Expression log_chances) {
  const int64_t rank = log_chances.rank();
  if (rank < 2 || node.Input(1).rank() != rank - 1) {
    return node.Refuse(InvalidArgument("expected shapes [N, C, ...] and [N, ...], got ",
                                       node.Input(0).type(), " and ", node.Input(1).type()));
  }
  const Expression targets =
      node.Input(1).To(DataType::kInt64).Reshape({log_chances.ShapeWith(1, node.List({1}))});
  std::optional<Expression> ignored;
  if (node.HasAttribute("ignore_index"))
    ignored = Equal(targets, node.List({node.Int("ignore_index", 0)}));
  // Unlike a product with 0, this also erases an infinity or a NaN.
  const auto counted = [&](Expression x) { return ignored ? ignored->Select(x.Scalar(0), x) : x; };

  const Expression classes = counted(targets);
  const Expression weights = node.HasInput(2) ? Widened(node.Input(2)).Gather(classes)
                                              : log_chances.Scalar(1).Broadcast(targets.Shape());
  const Expression losses = counted(-GatherElements(log_chances, classes, 1) * weights);
  const auto sum = [&](Expression x) { return x.Reduce("SUM", Range(0, rank)).AsScalar(); };
  const std::string reduction = node.Choice("reduction", "mean", {"NONE", "SUM", "MEAN"});
  const Expression loss = reduction == "NONE"  ? losses.Squeeze({1})
                          : reduction == "SUM" ? sum(losses)
                                               : sum(losses) / sum(counted(weights));
  return loss.To(node.Input(0).data_type());
}

}  // namespace

void AddLosses(LoweringTable& table) {
  table["NegativeLogLikelihoodLoss"] = [](OnnxNode& node) {
    return NegativeLogLikelihood(node, Widened(node.Input(0)));
  };
  table["SoftmaxCrossEntropyLoss"] = [](OnnxNode& node) {
    const Expression log_chances = LogSoftmax(Widened(node.Input(0)), 1);
    node.AddOutput(log_chances.To(node.Input(0).data_type()));
    return NegativeLogLikelihood(node, log_chances);
  };
}

}  // namespace quern::onnx_import
