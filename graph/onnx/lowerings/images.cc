// Resizing and sampling images, and sifting boxes.
#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

// It is also the Resize of opset 10, which has no region input and its own fixed rules.
ValueId Upsample(OnnxNode& node) {
  const Floats listed = node.Take<Floats>("scales").value_or(Floats());
  const ValueId scales = listed.empty() ? ValueId{node.Input(1)}
                                        : node.EmitConstant(*Tensor::FromDoubles(
                                              {DataType::kFloat32, {std::ssize(listed)}}, listed));
  return node.Input(0).Emit("Resize", {scales},
                            {{"mode", node.Choice("mode", "nearest")},
                             {"coordinates", "ASYMMETRIC"},
                             {"rounding", "OPSET_10"}});
}

ValueId Resize(OnnxNode& node) {
  if (node.opset() < 11) return Upsample(node);
  const std::string coordinates = node.Choice("coordinate_transformation_mode", "half_pixel");
  const bool has_sizes = node.HasInput(3) && node.Input(3).type().elements() != 0;
  std::vector<ValueId> lists = {node.Input(has_sizes ? 3 : 2)};
  if (coordinates == "TF_CROP_AND_RESIZE") lists.push_back(node.Input(1).To(DataType::kFloat32));
  return node.Input(0).Emit("Resize", lists,
                            {{"mode", node.Choice("mode", "nearest")},
                             {"coordinates", coordinates},
                             {"rounding", node.Choice("nearest_mode", "round_prefer_floor")},
                             {"cubic_coefficient", Floats{node.Float("cubic_coeff_a", -0.75)}},
                             {"exclude_outside", Dims{node.Int("exclude_outside", 0)}},
                             {"antialias", Dims{node.Int("antialias", 0)}},
                             {"aspect", node.Choice("keep_aspect_ratio_policy", "stretch")},
                             {"outside", Floats{node.Float("extrapolation_value", 0)}},
                             {"axes", node.Ints("axes")}});
}

ValueId GridSample(OnnxNode& node) {
  std::string mode = node.Choice("mode", "linear");
  // Opset 16 says bilinear and bicubic.
  if (mode.starts_with("BI")) mode.erase(0, 2);
  return node.Emit("GridSample", node.Inputs(),
                   {{"mode", mode},
                    {"outside", node.Choice("padding_mode", "zeros")},
                    {"align_corners", Dims{node.Int("align_corners", 0)}}});
}

ValueId AffineGrid(OnnxNode& node) {
  const Expression theta = Widened(node.Input(0)), size = node.Input(1);
  const int64_t axes = size.KnownExtent(0) - 2;
  if (axes != 2 && axes != 3)
    return node.Fail(InvalidArgument("expected a size of 4 or 5 extents, got ", size.type()));
  const bool corners = node.Flag("align_corners");
  const Expression batch = size.Part(0, 0, 1), width = size.Part(0, axes + 1, axes + 2),
                   heights = size.Part(0, 2, axes + 1), one = node.List({1});
  // They run from -1 to 1. The coordinates are counted from the innermost axis out.
  const auto positions = [&](int64_t coordinate) {
    const Expression extent = size.Part(0, axes + 1 - coordinate, axes + 2 - coordinate),
                     count = extent.To(theta.data_type());
    const Expression steps = extent.Iota().To(theta.data_type()) * 2;
    return (corners ? steps / Max(count - 1, 1) : (steps + 1) / count) - 1;
  };
  const Expression matrices = theta.Reshape({batch, one, node.List({axes, axes + 1})});
  const auto column = [&](int64_t index) {
    return matrices.Part(-1, index, index + 1).Squeeze({-1});
  };
  // Each row of the grid is the row through the centre, plus a multiple of a constant row for each
  // other axis. As a product, that has long rows, where a sum would have rows of two or three.
  const Expression central = column(0) * positions(0).Unsqueeze({1}) + column(axes);
  std::vector<Expression> rows = {central.Unsqueeze({1})};
  std::vector<Expression> factors = {theta.Scalar(1).Broadcast(Concatenate({heights, one}))};
  for (int64_t coordinate = 1; coordinate < axes; ++coordinate) {
    rows.push_back(column(coordinate).Broadcast(central.Shape()).Unsqueeze({1}));
    factors.push_back(
        positions(coordinate).Along(axes - 1 - coordinate, axes).Broadcast(factors[0].Shape()));
  }
  const Expression left =
      Concatenate(factors, -1).Reshape({factors[0].Size(0, axes), node.List({axes})});
  return MatrixProduct(left, Concatenate(rows, 1).Reshape({batch, node.List({axes}), width * axes}))
      .Reshape({batch, heights, width, node.List({axes})})
      .To(node.Input(0).data_type());
}

ValueId RoiAlign(OnnxNode& node) {
  const std::string coordinates = node.Choice(
      "coordinate_transformation_mode", node.opset() < 16 ? "output_half_pixel" : "half_pixel",
      {"HALF_PIXEL", "OUTPUT_HALF_PIXEL"});
  return node.Emit("RoiAlign", node.Inputs(),
                   {{"mode", node.Choice("mode", "avg")},
                    {"size", Dims{node.Int("output_height", 1), node.Int("output_width", 1)}},
                    {"samples", Dims{node.Int("sampling_ratio", 0)}},
                    {"scale", Floats{node.Float("spatial_scale", 1)}},
                    {"half_pixel", Dims{coordinates == "HALF_PIXEL" ? 1 : 0}}});
}

ValueId NonMaxSuppression(OnnxNode& node) {
  return node.Input(0).Emit("NonMaxSuppression",
                            {node.Input(1), node.InputOr(2, 0, DataType::kInt64).AsScalar(),
                             node.InputOr(3, 0, DataType::kFloat32).AsScalar(),
                             node.InputOr(4, -kInfinity, DataType::kFloat32).AsScalar()},
                            {{"boxes", node.Flag("center_point_box") ? "CENTERS" : "CORNERS"}});
}

}  // namespace

void AddImages(LoweringTable& table) {
  table["AffineGrid"] = AffineGrid;
  table["GridSample"] = GridSample;
  table["NonMaxSuppression"] = NonMaxSuppression;
  table["Resize"] = Resize;
  table["RoiAlign"] = RoiAlign;
  table["Upsample"] = Upsample;
}

}  // namespace quern::onnx_import
