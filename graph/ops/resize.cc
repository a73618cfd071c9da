#include <algorithm>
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

// One scale for all the axes, so that the result just fits within or around the extents.
absl::Status KeepAspect(const Dims& input, const Dims& axes, bool within, Dims& shape,
                        Floats& scales) {
  std::vector<float> ratios;
  for (int64_t axis : axes) {
    if (input[axis] == 0) return InvalidArgument("an empty tensor has no aspect ratio");
    ratios.push_back(static_cast<float>(shape[axis]) / static_cast<float>(input[axis]));
  }
  const bool known = std::ranges::none_of(
      axes, [&](int64_t axis) { return std::min(input[axis], shape[axis]) < 0; });
  for (int64_t axis : axes) {
    const float scale = within ? std::ranges::min(ratios) : std::ranges::max(ratios);
    scales[axis] = known ? scale : 0;
    shape[axis] =
        known ? std::llround(std::min(scale * static_cast<float>(input[axis]), 0x1p32F)) : kOpen;
  }
  return absl::OkStatus();
}

// For kernels: the start of each axis, and then the ends. Empty until they are known.
absl::StatusOr<Floats> ReadRegion(const Inference& node, const Dims& axes) {
  const bool crops = node.attributes.Text("coordinates") == "TF_CROP_AND_RESIZE";
  if (!crops) return Floats();
  const TensorType expected{DataType::kFloat32, {2 * std::ssize(axes)}};
  if (node.inputs.size() < 3 || node.input(2) != expected)
    return InvalidArgument("expected a region of ", expected);
  if (!node.inputs[2]->constant) return Floats();
  const int64_t rank = node.input(0).rank();
  Floats region(rank, 0);
  region.resize(2 * rank, 1);
  for (size_t i = 0; const float edge : node.inputs[2]->constant->values<float>()) {
    if (!(std::abs(edge) < 1e6))
      return InvalidArgument("expected a region near 0 to 1, got ", edge);
    region[i / axes.size() * rank + axes[i % axes.size()]] = edge;
    ++i;
  }
  return region;
}

// Input 1 has a float32 scale or an integer extent for each of `axes`.
absl::StatusOr<TensorType> InferResize(Inference node) {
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
  if (const std::string& aspect = node.attributes.Text("aspect");
      aspect != "STRETCH" && IsInteger(target.type.data_type)) {
    ABSL_RETURN_IF_ERROR(
        KeepAspect(node.input(0).shape, axes, aspect == "NOT_LARGER", output.shape, scales));
  }
  ABSL_ASSIGN_OR_RETURN(node.attributes["region"], ReadRegion(node, axes));
  node.attributes["axes"] = axes;
  node.attributes["scales"] = scales;
  return output;
}

}  // namespace

void AddResize(OperatorRegistry& registry) {
  registry.Add({
      .name = "Resize",
      .min_inputs = 2,
      .max_inputs = 3,
      .attributes = {{"mode", "NEAREST", {"NEAREST", "LINEAR", "CUBIC"}},
                     {"coordinates",
                      "HALF_PIXEL",
                      {"HALF_PIXEL", "HALF_PIXEL_SYMMETRIC", "PYTORCH_HALF_PIXEL", "ALIGN_CORNERS",
                       "ASYMMETRIC", "TF_HALF_PIXEL_FOR_NN", "TF_CROP_AND_RESIZE"}},
                     {"rounding",
                      "ROUND_PREFER_FLOOR",
                      {"ROUND_PREFER_FLOOR", "ROUND_PREFER_CEIL", "FLOOR", "CEIL", "OPSET_10"}},
                     {"cubic_coefficient", Floats{-0.75}},
                     {"exclude_outside", Dims{0}},
                     {"antialias", Dims{0}},
                     {"aspect", "STRETCH", {"STRETCH", "NOT_LARGER", "NOT_SMALLER"}},
                     {"outside", Floats{0}},
                     {"region", Floats()},
                     {"axes", Dims()},
                     {"scales", Floats()}},
      .first_shape_input = 1,
      .infer = InferResize,
      .preferred_order = PreferredOrder::kChannelsLast,
      .float16_use = Float16IfAnInputIs,
  });
}

}  // namespace quern::ops
