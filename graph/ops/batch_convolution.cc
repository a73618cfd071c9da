// BatchConvBias: a convolution in which each sample has a filter of its own.
#include "graph/ops/convolution_types.h"
#include "graph/ops/families.h"
#include "graph/ops/window.h"

namespace quern::ops {
namespace {

// Floats run as [N, C, H, W], and int8 as [N, C/4, H, W, 4].
std::vector<ValueId> Expand(NodeEmitter& emitter, const std::vector<ValueId>& given,
                            const Attributes& declared) {
  const std::string& format = declared.Text("format");
  const TensorType input = emitter.Type(given[0]);
  if (format != "DEFAULT" && (format == "NCHW4") == IsFloat(input.data_type)) {
    return {emitter.Fail(InvalidArgument("format ", format, " does not take ", input))};
  }
  if (format != "NHWC") return {};
  std::vector<ValueId> inputs = given;
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = ToChannelsFirst(emitter, inputs[i], i == 1 ? 2 : 1);
  Attributes attributes = declared;
  attributes.erase("format");
  return {emitter.Transpose(emitter.Emit("BatchConvBias", inputs, attributes), ChannelsLast(4))};
}

// Of the inputs after the filter, a quantized int32 is the bias and a quantized int8 is z.
absl::StatusOr<DataType> QuantizedOutputType(const Inference& node) {
  const auto is_symmetric_int8 = [&](size_t i) {
    return node.input(i).data_type.quantized() && node.input(i).data_type.zero_point() == 0 &&
           node.input(i).data_type.storage() == DataType::kInt8;
  };
  if (!is_symmetric_int8(0) || !is_symmetric_int8(1)) {
    return InvalidArgument("expected float, or quantized int8 with no zero point, got ",
                           node.input(0), " and ", node.input(1));
  }
  const size_t count = node.inputs.size();
  if (count == 4 && !is_symmetric_int8(3))
    return InvalidArgument("expected z to be quantized int8, got ", node.input(3));
  if (count == 4 || (count == 3 && !is_symmetric_int8(2))) {
    ABSL_ASSIGN_OR_RETURN(const DataType sum,
                          IntegerSumType(node.input(0).data_type, node.input(1).data_type));
    ABSL_RETURN_IF_ERROR(CheckIntegerBias(node.input(2).data_type, sum));
  }
  ABSL_ASSIGN_OR_RETURN(const DataType output,
                        DataType::Quantized(DataType::kInt8, node.attributes.Float("output_scale")),
                        _.SetPrepend() << "output_scale: ");
  return output;
}

absl::StatusOr<TensorType> InferBatchConvolution(Inference node) {
  const Dims &input = node.input(0).shape, &filter = node.input(1).shape;
  const bool blocked = !IsFloat(node.input(0).data_type);
  if (!blocked && node.attributes.Text("rounding") != "TIES_TO_EVEN")
    return InvalidArgument("rounding applies only to quantized types, got ", node.input(0));
  TensorType output;
  ABSL_ASSIGN_OR_RETURN(output.data_type,
                        blocked ? QuantizedOutputType(node) : CommonFloatType(node));
  const size_t rank = blocked ? 5 : 4;
  const int64_t lanes = blocked ? 4 : 1;
  if (input.size() != rank || filter.size() != rank + 1 || !Compatible(input[0], filter[0]) ||
      !Compatible(input[1], filter[2]) || ElementCount(std::span(filter).subspan(1)) < 1 ||
      filter[1] % lanes != 0 || (blocked && (input[4] != lanes || filter[5] != lanes))) {
    return InvalidArgument("expected shapes ",
                           blocked
                               ? "[N, C/4, H, W, 4] and [N, K, C/4, R, S, 4] with K a multiple of 4"
                               : "[N, C, H, W] and [N, K, C, R, S]",
                           ", got ", ToString(input), " and ", ToString(filter));
  }
  ABSL_ASSIGN_OR_RETURN(output.shape,
                        SlideWindow(node.attributes, {input[2], input[3]}, {filter[3], filter[4]},
                                    /*ceil_mode=*/false));
  output.shape.insert(output.shape.begin(), {input[0], filter[1] / lanes});
  if (blocked) output.shape.push_back(lanes);
  for (const Value* addend : node.inputs.subspan(2)) {
    const Dims& shape = addend->type.shape;
    bool fits = shape.size() == rank;
    for (size_t axis = 0; fits && axis < rank; ++axis)
      fits = shape[axis] == 1 || Compatible(shape[axis], output.shape[axis]);
    if (fits) continue;
    return InvalidArgument("expected '", addend->name, "' to have the output's shape ",
                           ToString(output.shape), ", or 1 on some axes, got ", ToString(shape));
  }
  return output;
}

double Flops(NodeView node) {
  const int64_t terms = ElementCount(std::span(node.inputs[1]->type.shape).subspan(2));
  return 2.0 * static_cast<double>(node.output.elements()) * static_cast<double>(terms);
}

}  // namespace

void AddBatchConvolution(OperatorRegistry& registry) {
  registry.Add({
      .name = "BatchConvBias",
      .min_inputs = 2,
      .max_inputs = 4,
      .attributes = WindowAttributes({{"activation", "IDENTITY", {"IDENTITY", "RELU", "H_SWISH"}},
                                      {"output_scale", Floats{0}},
                                      RoundingAttribute(),
                                      {"format",
                                       "DEFAULT",
                                       {"DEFAULT", "NCHW", "NHWC", "NCHW4"},
                                       /*only_for_expansion=*/true}}),
      .expand = Expand,
      .infer = InferBatchConvolution,
      .preferred_order = PreferredOrder::kChannelsLast,
      .flops = Flops,
      .float16_use = AlwaysFloat16,
  });
}

}  // namespace quern::ops
