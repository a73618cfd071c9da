#include "graph/onnx/lowerings/scores.h"

#include <algorithm>
#include <numbers>

namespace quern::onnx_import {
namespace {

// Both ONNX Runtime and ONNX's evaluator take Winitzki's approximation of the inverse of erf.
Expression Probit(Expression chance) {
  constexpr double kWinitzki = 0.147;
  const Expression x = chance.To(DataType::kFloat64) * 2 - 1, log = (-x * x).Apply("LOG1P");
  const Expression middle = log / 2 + 2 / (std::numbers::pi * kWinitzki);
  const Expression size =
      (((middle * middle - log / kWinitzki).Apply("SQRT") - middle) * 2).Apply("SQRT");
  return Less(x, 0).Select(-size, size).To(chance.data_type());
}

Expression SoftmaxKeepingZeros(Expression scores) {
  const Expression powers =
      AtMost(scores.Apply("ABS"), 1e-7)
          .Select(scores.Scalar(0), (scores - scores.Reduce("MAX", {1})).Apply("EXP"));
  return powers / powers.Reduce("SUM", {1});
}

}  // namespace

PostTransform ReadPostTransform(OnnxNode& node) {
  const OnnxNode::Texts names = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};
  const auto found = std::ranges::find(names, node.Choice("post_transform", "NONE", names));
  return static_cast<PostTransform>(found == names.end() ? 0 : found - names.begin());
}

Expression PostTransformed(Expression scores, PostTransform transform) {
  if (transform == PostTransform::kProbit) return Probit(scores);
  if (transform == PostTransform::kNone || scores.KnownExtent(1) == 1) return scores;
  if (transform == PostTransform::kLogistic) return scores.Apply("SIGMOID");
  return transform == PostTransform::kSoftmax ? scores.Emit("Softmax")
                                              : SoftmaxKeepingZeros(scores);
}

Expression BothScores(Expression second, double total, PostTransform transform) {
  if (transform == PostTransform::kLogistic)
    return Concatenate({-second, second}, 1).Apply("SIGMOID");
  const Expression both = Concatenate({total - second, second}, 1);
  return transform == PostTransform::kProbit ? Probit(both) : both;
}

Dims ReadClassLabels(OnnxNode& node, std::string_view name) {
  Dims labels = node.Ints(name);
  if (labels.empty()) node.Fail(InvalidArgument("attribute '", name, "' is missing"));
  return labels;
}

Expression BestLabels(Expression scores, const Dims& labels) {
  return scores.List(labels).Gather(scores.Emit("TopIndices", {scores.List({1})}).Squeeze({1}));
}

Expression EitherLabel(Expression is_second, int64_t first, int64_t second) {
  return is_second.Squeeze({1}).Select(is_second.List({second}), is_second.List({first}));
}

Expression SampleRows(OnnxNode& node) {
  const Expression x = node.Input(0);
  if (x.rank() == 1) return x.Unsqueeze({0});
  if (x.rank() == 2) return x;
  return node.Refuse(InvalidArgument("expected one row or a matrix of them, got ", x.type()));
}

Floats ReadFloats(OnnxNode& node, std::string_view name) {
  return node.Take<Floats>(name).value_or(Floats());
}

Expression FloatTable(OnnxNode& node, std::string_view name, const Floats& numbers,
                      const TensorType& type) {
  absl::StatusOr<Tensor> table = Tensor::FromDoubles(type, numbers);
  if (table.ok()) return node.Wrap(node.EmitConstant(*std::move(table)));
  return node.Refuse(InvalidArgument("expected attribute '", name, "' to fill the shape ",
                                     ToString(type.shape), ", got ", numbers.size(), " numbers"));
}

}  // namespace quern::onnx_import
