// Operators that change a tensor's type.
#include "graph/ops/families.h"
#include "graph/ops/shape_arithmetic.h"

namespace quern::ops {
namespace {

// A scale of 0 means a plain type.
absl::StatusOr<DataType> WithQuantization(DataType type, const Attributes& attributes) {
  const double scale = attributes.Float("scale");
  const int64_t zero_point = attributes.Int("zero_point");
  if (scale == 0 && zero_point == 0) return type.storage();
  return DataType::Quantized(type.storage(), scale, zero_point);
}

absl::StatusOr<TensorType> InferTypeCvt(Inference node) {
  ABSL_ASSIGN_OR_RETURN(
      const DataType type,
      WithQuantization(*DataTypeFromName(node.attributes.Text("to")), node.attributes));
  if (!type.quantized() && node.attributes.Text("rounding") != "TIES_TO_EVEN")
    return InvalidArgument("rounding applies only to quantized types, and this gives ", type);
  return TensorType{type, node.input(0).shape};
}

absl::StatusOr<TensorType> InferReinterpret(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const DataType type,
                        WithQuantization(node.input(0).data_type, node.attributes));
  return TensorType{type, node.input(0).shape};
}

absl::StatusOr<TensorType> InferBitCast(Inference node) {
  const TensorType& input = node.input(0);
  const DataType type = *DataTypeFromName(node.attributes.Text("to"));
  if (type == DataType::kBool || ElementBytes(type) != ElementBytes(input.data_type))
    return InvalidArgument("cannot read the bits of ", input, " as ", type);
  return TensorType{type, input.shape};
}

}  // namespace

AttributeSchema RoundingAttribute() {
  return {.name = "rounding",
          .default_value = "TIES_TO_EVEN",
          .choices = {"TIES_TO_EVEN", "TIES_AWAY"},
          .is_later_addition = true};
}

void AddConversions(OperatorRegistry& registry) {
  const AttributeSchema scale{"scale", Floats{0}}, zero_point{"zero_point", Dims{0}};
  registry.Add({
      .name = "TypeCvt",
      .attributes = {{"to", "float32", DataTypeNames()}, scale, zero_point, RoundingAttribute()},
      .infer = InferTypeCvt,
      .evaluate = EvaluateTypeCvt,
      .preferred_order = PreferredOrder::kShared,
      .takes_epilogue = true,
      .is_elementwise = true,
  });
  registry.Add({.name = "BitCast",
                .attributes = {{"to", "float32", DataTypeNames()}},
                .infer = InferBitCast,
                .reads_only_bits = true});
  // Keeps the stored integers and changes what they stand for.
  registry.Add({
      .name = "Reinterpret",
      .attributes = {scale, zero_point},
      .infer = InferReinterpret,
      .view = ViewReshaped,
  });
}

}  // namespace quern::ops
