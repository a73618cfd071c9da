// Quantized forms that build on the lowerings of other operators.
#include "graph/onnx/lowerings/attention.h"
#include "graph/onnx/lowerings/data_types.h"
#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/lowerings/normalizations.h"
#include "graph/onnx/lowerings/quantized.h"
#include "graph/onnx/lowerings/windows.h"

namespace quern::onnx_import {
namespace {

using OptionalInputs = std::vector<std::optional<ValueId>>;

OptionalInputs FirstInputs(OnnxNode& node, size_t count) {
  OptionalInputs inputs(count);
  for (size_t i = 0; i < count; ++i) {
    if (node.HasInput(i)) inputs[i] = node.Input(i);
  }
  return inputs;
}

// As another operator with these inputs, which takes over the node's attributes and outputs.
Expression LowerAsOperator(OnnxNode& node, const std::string& name, OptionalInputs inputs) {
  OnnxNode::AttributeMap attributes;
  if (const auto activations = node.Take<OnnxNode::Texts>("activations"))
    attributes["activations"] = *activations;
  for (const auto& attribute : node.TakeAttributes())
    std::visit([&](const auto& value) { attributes[attribute.first] = value; }, attribute.second);
  if (!node.status().ok()) return node.Refuse(node.status());
  OnnxNode other(
      node.builder(), node.dequantizations(),
      {node.name(), node.opset(), std::move(inputs), node.output_count(), std::move(attributes)});
  const ValueId first = Lowerings().at(name)(other);
  for (ValueId output : other.later_outputs()) node.AddOutput(output);
  return other.Finish().ok() ? node.Wrap(first) : node.Refuse(other.Finish());
}

// The input is rounded as in ONNX Runtime. The hidden state, which that rounds at each step, stays
// in float32.
ValueId DynamicQuantizeLstm(OnnxNode& node) {
  constexpr size_t kLstmInputs = 8;
  OptionalInputs inputs = FirstInputs(node, kLstmInputs);
  inputs[0] = Quantized::Dynamically(node.Input(0)).Real();
  for (size_t i : {1, 2}) {
    const Expression stored = node.Input(i);
    const auto parameter = [&](size_t input) {
      const Expression x = node.Input(input);
      return x.Unsqueeze(x.rank() == 1 ? Dims{1, 2} : Dims{1});
    };
    const size_t scale = kLstmInputs + 2 * (i - 1);
    inputs[i] =
        Quantized{stored, parameter(scale), parameter(scale + 1)}.Real().Transpose({0, 2, 1});
  }
  return LowerAsOperator(node, "LSTM", std::move(inputs));
}

ValueId MicrosoftQLinearConv(OnnxNode& node) {
  OptionalInputs inputs = FirstInputs(node, node.input_count());
  if (!node.Flag("channels_last")) return LowerAsOperator(node, "QLinearConv", std::move(inputs));
  const Expression x = node.Input(0);
  if (x.rank() < 3) return node.Fail(InvalidArgument("expected an image, got ", x.type()));
  inputs[0] = x.MoveAxis(x.rank() - 1, 1);
  const Expression y = LowerAsOperator(node, "QLinearConv", std::move(inputs));
  return y.MoveAxis(1, x.rank() - 1);
}

ValueId QuantizedAttention(OnnxNode& node) {
  const Quantized input = Quantized::FromInputs(node, 0, 3, 6),
                  weights = Quantized::FromInputs(node, 1, 4, 7);
  const Expression bias = node.Input(2),
                   projections = RealMatrixProduct(input, weights).To(bias.data_type()) + bias;
  return AttendToProjections(node, projections,
                             {.mask = 5, .past = 8, .attention_bias = node.input_count()});
}

ValueId QuantizedEmbedLayerNormalization(OnnxNode& node) {
  // Inputs 2 to 6 have their scales from input 8 on, and their zero points from input 13 on.
  const auto quantized = [&](size_t input) {
    return Quantized::FromInputs(node, input, input + 6, input + 11);
  };
  const auto look_up = [&](Embeddings::Table input, Expression rows) {
    const Quantized table = quantized(input);
    return Quantized{table.stored.Gather(rows), table.scale, table.zero_point}.Real();
  };
  return EmbedAndNormalize(node, {look_up, quantized(5).Real(), quantized(6).Real(),
                                  /*positions_input=*/node.input_count()});
}

// With zero points that no type can hold, the general form takes several convolutions.
ValueId ConvIntegerInOneStep(OnnxNode& node, const Lowering& general) {
  const Quantized x = Quantized::FromIntegers(node, 0, 2),
                  filter = Quantized::FromIntegers(node, 1, 3);
  const Dims shape = filter.stored.type().shape;
  if (!NeedsZeroPointInputs(x, filter) || shape.size() < 3 || shape.size() > 4)
    return general(node);
  const Dims declared = node.Ints("kernel_shape");
  if (!declared.empty() && !Compatible(declared, std::span(shape).subspan(2))) {
    return node.Fail(InvalidArgument("kernel_shape ", ToString(declared),
                                     " contradicts the filter's shape ", ToString(shape)));
  }
  Attributes attributes = Window(node);
  attributes["groups"] = Dims{node.Int("group", 1)};
  return x.stored.Emit("IntegerConvolution", {filter.stored, x.zero_point, filter.zero_point},
                       std::move(attributes));
}

}  // namespace

// It must follow the families whose lowerings it wraps.
void AddQuantizedLayers(LoweringTable& table) {
  table["CastLike"] = [cast = table.at("CastLike")](OnnxNode& node) {
    return HasFourBits(node.Input(1).data_type())
               ? node.Fail(Unimplemented("a cast to a type of 4 bits is not supported"))
               : cast(node);
  };
  table["ConvInteger"] = [general = table.at("ConvInteger")](OnnxNode& node) {
    return ConvIntegerInOneStep(node, general);
  };
  table["com.microsoft.DynamicQuantizeLSTM"] = DynamicQuantizeLstm;
  table["com.microsoft.QAttention"] = QuantizedAttention;
  table["com.microsoft.QEmbedLayerNormalization"] = QuantizedEmbedLayerNormalization;
  table["com.microsoft.QLinearConv"] = MicrosoftQLinearConv;
}

}  // namespace quern::onnx_import
