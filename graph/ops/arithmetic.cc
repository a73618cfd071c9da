// Matrix products, reductions and normalizations.
#include <algorithm>

#include "graph/ops/convolution_types.h"
#include "graph/ops/families.h"

namespace quern::ops {
namespace {

absl::StatusOr<TensorType> Multiplied(DataType type, const TensorType& left,
                                      const TensorType& right) {
  if (left.rank() < 2 || right.rank() < 2 ||
      !Compatible(left.shape.back(), right.shape[right.rank() - 2])) {
    return InvalidArgument("expected shapes [..., M, K] and [..., K, N], got ",
                           ToString(left.shape), " and ", ToString(right.shape));
  }
  ABSL_ASSIGN_OR_RETURN(Dims shape, BroadcastShapes({left.shape.begin(), left.shape.end() - 2},
                                                    {right.shape.begin(), right.shape.end() - 2}));
  shape.insert(shape.end(), {left.shape[left.rank() - 2], right.shape.back()});
  return TensorType{type, std::move(shape)};
}

absl::StatusOr<TensorType> InferMatMul(Inference node) {
  const TensorType &left = node.input(0), &right = node.input(1);
  ABSL_ASSIGN_OR_RETURN(const DataType type, ElementBytes(left.data_type) == 1
                                                 ? IntegerSumType(left.data_type, right.data_type)
                                                 : CommonFloatType(node));
  return Multiplied(type, left, right);
}

absl::StatusOr<TensorType> InferMixedMatMul(Inference node) {
  const TensorType &left = node.input(0), &right = node.input(1);
  if (left.data_type != DataType::kFloat32 ||
      (right.data_type != DataType::kFloat16 && right.data_type != DataType::kBfloat16)) {
    return InvalidArgument("expected float32 times float16 or bfloat16, got ", left, " and ",
                           right);
  }
  return Multiplied(DataType::kFloat32, left, right);
}

absl::StatusOr<TensorType> InferAttention(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const DataType type, CommonFloatType(node));
  ABSL_ASSIGN_OR_RETURN(TensorType scores, Multiplied(type, node.input(0), node.input(1)));
  if (node.inputs.size() > 3) {
    ABSL_ASSIGN_OR_RETURN(scores.shape, BroadcastShapes(scores.shape, node.input(3).shape));
  }
  return Multiplied(type, scores, node.input(2));
}

double AttentionFlops(NodeView node) {
  const TensorType& values = node.inputs[2]->type;
  const int64_t width = values.shape.back(),
                rows = node.output.elements() / std::max<int64_t>(width, 1);
  return 2.0 * static_cast<double>(rows) * static_cast<double>(values.shape[values.rank() - 2]) *
         static_cast<double>(node.inputs[0]->type.shape.back() + width);
}

double MatMulFlops(NodeView node) {
  return 2.0 * static_cast<double>(node.output.elements()) *
         static_cast<double>(node.inputs[0]->type.shape.back());
}

absl::StatusOr<DataType> ReducedType(DataType input, const Attributes& attributes) {
  const std::string &mode = attributes.Text("mode"), &result = attributes.Text("result");
  const bool shifted =
      input.quantized() && (input.storage() == DataType::kUint8 || input.zero_point() != 0);
  if (input == DataType::kBool
          ? mode != "MIN" && mode != "MAX"
          : shifted && result == "DEFAULT" && (mode.starts_with("SUM") || mode == "PRODUCT")) {
    return InvalidArgument(mode, " does not take ", input);
  }
  if (result == "DEFAULT") return input;
  if (result == "QUANTIZED_INT32" && input.quantized())
    return DataType::Quantized(DataType::kInt32, input.scale());
  if (result == "FLOAT32" && IsFloat(input)) return DataType::kFloat32;
  if (result == "FLOAT16" && IsFloat(input)) return DataType::kFloat16;
  return InvalidArgument("cannot reduce ", input, " to ", result);
}

absl::StatusOr<Dims> ReduceToTarget(const Dims& input, const Value& target) {
  ABSL_ASSIGN_OR_RETURN(const int64_t rank, ListLength(target));
  if (!target.constant) return Dims(rank, kOpen);
  ABSL_ASSIGN_OR_RETURN(Dims shape, target.constant->ToInts());
  bool fits = shape.size() <= input.size() && IsStatic(shape);
  for (size_t i = 0; fits && i < shape.size(); ++i) {
    fits = shape[i] == 1 || Compatible(shape[i], input[input.size() - shape.size() + i]);
  }
  if (!fits) return InvalidArgument("cannot reduce ", ToString(input), " to ", ToString(shape));
  return shape;
}

absl::StatusOr<TensorType> InferReduce(Inference node) {
  TensorType output = node.input(0);
  ABSL_ASSIGN_OR_RETURN(output.data_type, ReducedType(output.data_type, node.attributes));
  ABSL_ASSIGN_OR_RETURN(Dims axes, ResolveAxes(node.attributes.Ints("axes"), output.rank()));
  if (node.inputs.size() > 1) {
    if (!axes.empty()) return InvalidArgument("expected axes or a target shape, got both");
    ABSL_ASSIGN_OR_RETURN(output.shape, ReduceToTarget(output.shape, *node.inputs[1]));
  }
  std::ranges::sort(axes);
  for (int64_t axis : axes) output.shape[axis] = 1;
  node.attributes["axes"] = axes;
  return output;
}

// Sums and products could leave the type's range.
Float16Use ReduceFloat16Use(const Attributes& attributes) {
  const std::string& mode = attributes.Text("mode");
  const bool bounded = mode == "MEAN" || mode == "MIN" || mode == "MAX";
  return bounded && attributes.Text("result") == "DEFAULT" ? Float16Use::kIfAnInputDoes
                                                           : Float16Use::kNever;
}

absl::StatusOr<TensorType> InferSoftmax(Inference node) {
  ABSL_RETURN_IF_ERROR(CommonFloatType(node).status());
  ABSL_RETURN_IF_ERROR(NormalizeAxis(node).status());
  return node.input(0);
}

// The inputs after the first are lists along this axis of it.
absl::StatusOr<TensorType> InferWithLists(const Inference& node, int64_t axis) {
  const TensorType& input = node.input(0);
  ABSL_RETURN_IF_ERROR(CommonFloatType(node).status());
  for (const Value* list : node.inputs.subspan(1)) {
    if (!Compatible(list->type.shape, Dims{input.shape[axis]})) {
      return InvalidArgument("expected '", list->name, "' to have shape [", input.shape[axis],
                             "], got ", ToString(list->type.shape));
    }
  }
  return input;
}

absl::StatusOr<TensorType> InferBatchNormalization(Inference node) {
  if (node.input(0).rank() >= 2) return InferWithLists(node, 1);
  return InvalidArgument("expected shape [N, C, ...], got ", node.input(0));
}

absl::StatusOr<TensorType> InferLayerNormalization(Inference node) {
  if (node.input(0).rank() >= 1) return InferWithLists(node, node.input(0).rank() - 1);
  return InvalidArgument("expected shape [..., C], got ", node.input(0));
}

absl::StatusOr<TensorType> InferGroupNormalization(Inference node) {
  ABSL_RETURN_IF_ERROR(CommonFloatType(node).status());
  const TensorType& input = node.input(0);
  const int64_t groups = node.attributes.Int("groups");
  if (input.rank() < 2 || groups < 0 ||
      (groups > 0 && input.shape[1] != kOpen && input.shape[1] % groups != 0)) {
    return InvalidArgument("expected shape [N, C, ...] with C a multiple of the ", groups,
                           " groups, got ", input);
  }
  for (const Value* list : node.inputs.subspan(1)) {
    const Dims& shape = list->type.shape;
    if (Compatible(shape, Dims{input.shape[1]}) || (groups > 0 && Compatible(shape, Dims{groups})))
      continue;
    return InvalidArgument("expected '", list->name, "' to list the channels or the groups of ",
                           input, ", got ", ToString(shape));
  }
  return input;
}

absl::StatusOr<TensorType> InferRotation(Inference node) {
  ABSL_RETURN_IF_ERROR(CommonFloatType(node).status());
  TensorType output = node.input(0);
  const int64_t width = output.rank() > 0 ? output.shape.back() : 1;
  if (width != kOpen && width % 2 != 0)
    return InvalidArgument("expected a last axis of even extent, got ", output);
  for (const Value* factors : node.inputs.subspan(1)) {
    Dims shape = factors->type.shape;
    if (shape.empty() || (!Compatible(shape.back(), width) && shape.back() != width / 2)) {
      return InvalidArgument("expected '", factors->name, "' to have a factor for each element or ",
                             "pair along the last axis of ", node.input(0), ", got ",
                             ToString(shape));
    }
    shape.back() = 1;
    ABSL_ASSIGN_OR_RETURN(output.shape, BroadcastShapes(output.shape, shape));
  }
  return output;
}

}  // namespace

void AddArithmetic(OperatorRegistry& registry) {
  registry.Add({
      .name = "MatMul",
      .min_inputs = 2,
      .max_inputs = 2,
      .infer = InferMatMul,
      .takes_epilogue = true,
      .flops = MatMulFlops,
      .float16_use = AlwaysFloat16,
  });
  registry.Add({
      .name = "MixedMatMul",
      .min_inputs = 2,
      .max_inputs = 2,
      .infer = InferMixedMatMul,
      .takes_epilogue = true,
      .flops = MatMulFlops,
  });
  registry.Add({
      .name = "Attention",
      .min_inputs = 3,
      .max_inputs = 4,
      .attributes = {{"scale", Floats{1}},
                     {"nan_weights", "KEEP", {"KEEP", "ZERO"}},
                     {.name = "masked_rows",
                      .default_value = "KEEP",
                      .choices = {"KEEP", "ZERO"},
                      .is_later_addition = true}},
      .infer = InferAttention,
      .flops = AttentionFlops,
      .float16_use = AlwaysFloat16,
  });
  registry.Add({
      .name = "Reduce",
      .max_inputs = 2,
      .attributes = {{"mode", "SUM", {"SUM", "SUM_SQR", "PRODUCT", "MIN", "MAX", "MEAN"}},
                     {"axes", Dims()},
                     {"result", "DEFAULT", {"DEFAULT", "FLOAT32", "FLOAT16", "QUANTIZED_INT32"}}},
      .first_shape_input = 1,
      .infer = InferReduce,
      .preferred_order = PreferredOrder::kShared,
      .float16_use = ReduceFloat16Use,
  });
  for (const char* name : {"Softmax", "LogSoftmax"}) {
    registry.Add({
        .name = name,
        .attributes = {{"axis", Dims{-1}}},
        .infer = InferSoftmax,
        .preferred_order = PreferredOrder::kShared,
    });
  }
  registry.Add({
      .name = "BatchNormalization",
      .min_inputs = 5,
      .max_inputs = 5,
      .attributes = {{"epsilon", Floats{1e-5}}},
      .infer = InferBatchNormalization,
      .preferred_order = PreferredOrder::kShared,
  });
  registry.Add({
      .name = "LayerNormalization",
      .max_inputs = 3,
      .attributes = {{"epsilon", Floats{1e-5}},
                     {.name = "mode",
                      .default_value = "STANDARD",
                      .choices = {"STANDARD", "RMS", "L1", "L2"},
                      .is_later_addition = true}},
      .infer = InferLayerNormalization,
      .float16_use = Float16IfAnInputIs,
  });
  registry.Add({
      .name = "GroupNormalization",
      .min_inputs = 3,
      .max_inputs = 3,
      .attributes = {{"groups", Dims{0}}, {"epsilon", Floats{1e-5}}},
      .infer = InferGroupNormalization,
      .preferred_order = PreferredOrder::kShared,
  });
  registry.Add({
      .name = "Rotation",
      .min_inputs = 3,
      .max_inputs = 3,
      .attributes = {{"pairs", "HALVES", {"HALVES", "NEIGHBOURS"}}},
      .infer = InferRotation,
      .float16_use = Float16IfAnInputIs,
  });
}

}  // namespace quern::ops
