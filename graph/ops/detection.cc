// Operators that sample images at computed places, and that sift boxes.
#include "graph/ops/families.h"

namespace quern::ops {
namespace {

absl::StatusOr<TensorType> InferGridSample(Inference node) {
  const TensorType &input = node.input(0), &grid = node.input(1);
  if (!IsFloat(input.data_type) || !IsFloat(grid.data_type) || input.rank() < 3 ||
      grid.rank() != input.rank() || !Compatible(input.shape[0], grid.shape[0]) ||
      !Compatible(grid.shape.back(), input.rank() - 2)) {
    return InvalidArgument(
        "expected floats of shapes [N, C, spatial...] and [N, spatial..., axes], got ", input,
        " and ", grid);
  }
  TensorType output{input.data_type, {input.shape[0], input.shape[1]}};
  output.shape.insert(output.shape.end(), grid.shape.begin() + 1, grid.shape.end() - 1);
  if (input.elements() == 0 && output.elements() > 0)
    return InvalidArgument("cannot sample ", input);
  return output;
}

absl::StatusOr<TensorType> InferRoiAlign(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const DataType type,
                        CommonFloatType({node.attributes, node.inputs.first(2)}));
  const TensorType &input = node.input(0), &boxes = node.input(1), &samples = node.input(2);
  if (input.rank() != 4 || !Compatible(boxes.shape, Dims{kOpen, 4}) ||
      samples.data_type != DataType::kInt64 || !Compatible(samples.shape, Dims{boxes.shape[0]})) {
    return InvalidArgument("expected shapes [N, C, H, W], [R, 4] and int64 [R], got ", input, ", ",
                           boxes, " and ", samples);
  }
  const Dims& size = node.attributes.Ints("size");
  if (size.size() != 2 || std::min(size[0], size[1]) < 1)
    return InvalidArgument("expected a size of two positive extents");
  if (input.shape[2] == 0 || input.shape[3] == 0) return InvalidArgument("cannot sample ", input);
  return TensorType{type, {boxes.shape[0], input.shape[1], size[0], size[1]}};
}

absl::StatusOr<TensorType> InferNonMaxSuppression(Inference node) {
  const TensorType &boxes = node.input(0), &scores = node.input(1);
  const TensorType real{DataType::kFloat32, {}}, count{DataType::kInt64, {}};
  if (boxes.data_type != real.data_type || scores.data_type != real.data_type ||
      !Compatible(boxes.shape, Dims{kOpen, kOpen, 4}) ||
      !Compatible(scores.shape, Dims{boxes.shape[0], kOpen, boxes.shape[1]})) {
    return InvalidArgument("expected float32 of shapes [N, B, 4] and [N, C, B], got ", boxes,
                           " and ", scores);
  }
  if (node.input(2) != count || node.input(3) != real || node.input(4) != real)
    return InvalidArgument("expected an int64 count and two float32 thresholds, each a scalar");
  return TensorType{DataType::kInt64, {kOpen, 3}};
}

}  // namespace

void AddDetection(OperatorRegistry& registry) {
  registry.Add({.name = "GridSample",
                .min_inputs = 2,
                .max_inputs = 2,
                .attributes = {{"mode", "LINEAR", {"LINEAR", "NEAREST", "CUBIC"}},
                               {"outside", "ZEROS", {"ZEROS", "BORDER", "REFLECTION"}},
                               {"align_corners", Dims{0}}},
                .infer = InferGridSample});
  registry.Add({.name = "RoiAlign",
                .min_inputs = 3,
                .max_inputs = 3,
                .attributes = {{"mode", "AVG", {"AVG", "MAX"}},
                               {"size", Dims{1, 1}},
                               {"samples", Dims{0}},
                               {"scale", Floats{1}},
                               {"half_pixel", Dims{1}}},
                .infer = InferRoiAlign});
  registry.Add({.name = "NonMaxSuppression",
                .min_inputs = 5,
                .max_inputs = 5,
                .attributes = {{"boxes", "CORNERS", {"CORNERS", "CENTERS"}}},
                .has_data_dependent_shape = true,
                .infer = InferNonMaxSuppression});
}

}  // namespace quern::ops
