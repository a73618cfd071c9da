// The operators of ai.onnx.ml that scale, fill in and arrange features.
#include <cmath>

#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/lowerings/scores.h"

namespace quern::onnx_import {
namespace {

// Lays a list along the features, unless it has one number for them all.
Expression ForEachFeature(Expression list, Expression x) {
  if (list.KnownExtent(0) == 1) return list.AsScalar();
  const int64_t axis = x.rank() > 1 ? 1 : 0;
  return list.Reshape({x.Extent(axis)}).Along(axis, x.rank());
}

Expression FeatureNumbers(OnnxNode& node, std::string_view name, Expression x) {
  const Floats numbers = ReadFloats(node, name);
  if (numbers.empty()) return node.Refuse(InvalidArgument("attribute '", name, "' is missing"));
  return ForEachFeature(FloatTable(node, name, numbers, {x.data_type(), {std::ssize(numbers)}}), x);
}

Expression FloatUnlessDouble(Expression x) {
  return x.data_type() == DataType::kFloat64 ? x : x.To(DataType::kFloat32);
}

ValueId Scaler(OnnxNode& node) {
  Expression x = FloatUnlessDouble(node.Input(0));
  if (node.HasAttribute("offset")) x = x - FeatureNumbers(node, "offset", x);
  if (node.HasAttribute("scale")) x = x * FeatureNumbers(node, "scale", x);
  return x.To(DataType::kFloat32);
}

ValueId Normalizer(OnnxNode& node) {
  const Expression x = FloatUnlessDouble(node.Input(0));
  const std::string kind = node.Choice("norm", "MAX", {"MAX", "L1", "L2"});
  const Expression norm = kind == "MAX"  ? x.Reduce("MAX", {-1})
                          : kind == "L1" ? x.Apply("ABS").Reduce("SUM", {-1})
                                         : x.Reduce("SUM_SQR", {-1}).Apply("SQRT");
  return (x / Equal(norm, 0).Select(x.Scalar(1), norm)).To(DataType::kFloat32);
}

ValueId Binarizer(OnnxNode& node) {
  return Less(node.Float("threshold", 0), Widened(node.Input(0))).To(node.Input(0).data_type());
}

ValueId Imputer(OnnxNode& node) {
  const Expression x = node.Input(0);
  const double missing_float = node.Float("replaced_value_float", 0);
  const int64_t missing_integer = node.Int("replaced_value_int64", 0);
  if (IsFloat(x.data_type())) {
    const Expression fills = FeatureNumbers(node, "imputed_value_floats", x);
    return std::isnan(missing_float) ? Equal(x, x).Select(x, fills)
                                     : Equal(x, missing_float).Select(fills, x);
  }
  const Expression fills = ForEachFeature(node.List(node.Ints("imputed_value_int64s")), x);
  return Equal(x.To(DataType::kInt64), node.List({missing_integer}).AsScalar())
      .Select(fills.To(x.data_type()), x);
}

ValueId ArrayFeatureExtractor(OnnxNode& node) {
  const Expression x = node.Input(0);
  return (x.rank() == 1 ? x.Unsqueeze({0}) : x).Gather(node.Input(1).Flat(), -1);
}

// Each input is cut or padded to the width that is stated for it.
ValueId FeatureVectorizer(OnnxNode& node) {
  const Dims widths = node.Ints("inputdimensions");
  if (widths.empty() || widths.size() != node.input_count())
    return node.Fail(
        InvalidArgument("expected inputdimensions for ", node.input_count(), " inputs"));
  std::vector<Expression> parts;
  for (size_t i = 0; i < widths.size(); ++i) {
    const Expression x = node.Input(i).To(DataType::kFloat32);
    if (widths[i] < 0) return node.Fail(InvalidArgument("expected a width, got ", widths[i]));
    const Expression rows =
        x.rank() == 1 ? x.Unsqueeze({0}) : x.Reshape({x.Extent(0), x.Size(1, x.rank())});
    const Expression lacking = Max(node.List({widths[i]}) - rows.Extent(1), 0);
    parts.push_back(rows.Part(1, 0, widths[i]));
    if (lacking.KnownValue() != 0)
      parts.push_back(x.Scalar(0).Broadcast(rows.ShapeWith(1, lacking)));
  }
  return Concatenate(parts, 1);
}

}  // namespace

void AddFeatures(LoweringTable& table) {
  table["ai.onnx.ml.ArrayFeatureExtractor"] = ArrayFeatureExtractor;
  table["ai.onnx.ml.Binarizer"] = Binarizer;
  table["ai.onnx.ml.FeatureVectorizer"] = FeatureVectorizer;
  table["ai.onnx.ml.Imputer"] = Imputer;
  table["ai.onnx.ml.Normalizer"] = Normalizer;
  table["ai.onnx.ml.Scaler"] = Scaler;
}

}  // namespace quern::onnx_import
