#include <cmath>

#include "graph/ops/families.h"

namespace quern::ops {
namespace {

absl::StatusOr<int64_t> ScaledExtent(int64_t extent, float scale) {
  if (!std::isnormal(scale) || scale < 0)
    return InvalidArgument("expected a positive scale, got ", scale);
  if (extent == kOpen) return kOpen;
  // In float32, as ONNX's own implementations do: 10 * 0.7 is then 7.
  const float scaled = static_cast<float>(extent) * scale;
  if (scaled >= 0x1p31F) return InvalidArgument("a scale of ", scale, " makes an axis too large");
  return scale == 1 ? extent : static_cast<int64_t>(scaled);
}

// Input 1 has a float32 scale or an integer extent for each of `axes`.
absl::StatusOr<TensorType> Infer(Inference node) {
  const Value& target = *node.inputs[1];
  TensorType output = node.input(0);
  if (output.data_type == DataType::kBool && node.attributes.Text("mode") != "NEAREST") {
    return InvalidArgument("only NEAREST takes bool");
  }
  ABSL_ASSIGN_OR_RETURN(Dims axes, ResolveAxes(node.attributes.Ints("axes"), output.rank()));
  if (axes.empty()) axes = RowMajor(output.rank());
  if (target.type.shape != Dims{std::ssize(axes)}) {
    return InvalidArgument("expected ", axes.size(), " scales or extents, got ", target.type);
  }
  // For kernels: 0 stands for the ratio of the extents.
  Floats scales(output.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    int64_t& extent = output.shape[axes[i]];
    if (!target.constant) {
      extent = kOpen;
    } else if (target.type.data_type == DataType::kFloat32) {
      scales[axes[i]] = target.constant->values<float>()[i];
      ABSL_ASSIGN_OR_RETURN(extent, ScaledExtent(extent, target.constant->values<float>()[i]));
    } else {
      ABSL_ASSIGN_OR_RETURN(const Dims extents, target.constant->ToInts());
      if (extents[i] < 0 || (extent == 0 && extents[i] > 0)) {
        return InvalidArgument("cannot resize ", node.input(0), " to ", ToString(extents));
      }
      extent = extents[i];
    }
  }
  node.attributes["axes"] = axes;
  node.attributes["scales"] = scales;
  return output;
}

}  // namespace

void AddResize(OperatorRegistry& registry) {
  registry.Add({
      .name = "Resize",
      .min_inputs = 2,
      .max_inputs = 2,
      .attributes = {{"mode", "NEAREST", {"NEAREST", "LINEAR", "CUBIC"}},
                     {"coordinates",
                      "HALF_PIXEL",
                      {"HALF_PIXEL", "HALF_PIXEL_SYMMETRIC", "PYTORCH_HALF_PIXEL", "ALIGN_CORNERS",
                       "ASYMMETRIC"}},
                     {"rounding",
                      "ROUND_PREFER_FLOOR",
                      {"ROUND_PREFER_FLOOR", "ROUND_PREFER_CEIL", "FLOOR", "CEIL", "OPSET_10"}},
                     {"cubic_coefficient", Floats{-0.75}},
                     {"exclude_outside", Dims{0}},
                     {"antialias", Dims{0}},
                     {"axes", Dims()},
                     {"scales", Floats()}},
      .first_shape_input = 1,
      .infer = Infer,
      .preferred_order = PreferredOrder::kChannelsLast,
      .float16_use = Float16IfAnInputIs,
  });
}

}  // namespace quern::ops
