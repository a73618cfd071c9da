// Operators that lead from windows back to their image.
#include "graph/ops/families.h"
#include "graph/ops/window.h"

namespace quern::ops {
namespace {

absl::StatusOr<TensorType> InferPoolingIndices(Inference node) {
  const TensorType& image = node.input(0);
  const Dims window = node.attributes.Ints("window");
  if (!IsFloat(image.data_type) || ElementBytes(image.data_type) < 4 || window.empty() ||
      window.size() > 3 || image.rank() != std::ssize(window) + 2) {
    return InvalidArgument("expected float32 or float64, and a window of one to three axes, got ",
                           image, " and ", ToString(window));
  }
  ABSL_ASSIGN_OR_RETURN(
      Dims shape, SlideWindow(node.attributes, {image.shape.begin() + 2, image.shape.end()}, window,
                              node.attributes.Int("ceil_mode") != 0));
  shape.insert(shape.begin(), {image.shape[0], image.shape[1]});
  return TensorType{DataType::kInt64, shape};
}

absl::StatusOr<TensorType> InferSumBlocks(Inference node) {
  const TensorType& columns = node.input(0);
  const DataType type = columns.data_type;
  ABSL_ASSIGN_OR_RETURN(const Dims image, ListedExtents(*node.inputs[1]));
  ABSL_ASSIGN_OR_RETURN(const Dims window, ListedExtents(*node.inputs[2]));
  if (type != DataType::kFloat32 && type != DataType::kFloat64 && type != DataType::kInt64)
    return InvalidArgument("expected float32, float64 or int64, got ", columns);
  if (image.size() > 3) return Unimplemented("blocks of more than three axes are not supported");
  if (columns.rank() != 3 || image.empty() || window.size() != image.size()) {
    return InvalidArgument("expected columns [N, C * K, L] and two lists of one length, got ",
                           columns, ", ", ToString(image), " and ", ToString(window));
  }
  TensorType output{type, {columns.shape[0], kOpen}};
  output.shape.insert(output.shape.end(), image.begin(), image.end());
  if (!IsStatic(window)) return output;
  node.attributes["window"] = window;
  Attributes sliding = node.attributes;
  sliding["padding"] = "EXPLICIT";
  ABSL_ASSIGN_OR_RETURN(const Dims counts,
                        SlideWindow(sliding, image, window, /*ceil_mode=*/false));
  for (const char* name : {"strides", "dilations", "pads"})
    node.attributes[name] = sliding.Ints(name);
  ABSL_RETURN_IF_ERROR(CheckShape(window));
  ABSL_RETURN_IF_ERROR(CheckShape(counts));
  const int64_t rows = columns.shape[1], taps = ElementCount(window);
  if ((rows != kOpen && rows % taps != 0) || !Compatible(columns.shape[2], ElementCount(counts))) {
    return InvalidArgument(columns, " does not hold ", ToString(counts), " blocks of ",
                           ToString(window));
  }
  if (rows != kOpen) output.shape[1] = rows / taps;
  return output;
}

}  // namespace

void AddUnpooling(OperatorRegistry& registry) {
  registry.Add({.name = "SumBlocks",
                .min_inputs = 3,
                .max_inputs = 3,
                .attributes = {{"strides", Dims()},
                               {"dilations", Dims()},
                               {"pads", Dims()},
                               {"window", Dims()}},
                .first_shape_input = 1,
                .infer = InferSumBlocks});
  registry.Add({.name = "PoolingIndices",
                .attributes = WindowAttributes(
                    {{"window", Dims()}, {"ceil_mode", Dims{0}}, {"column_major", Dims{0}}}),
                .infer = InferPoolingIndices});
}

}  // namespace quern::ops
