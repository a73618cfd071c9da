// Conversions to and from quantized tensors, and the element-wise operators that ONNX Runtime's
// quantizer writes.
#include "graph/onnx/lowerings/data_types.h"
#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/lowerings/quantized.h"

namespace quern::onnx_import {
namespace {

// How a scale or zero point spreads over input 0: whole, along an axis, or in blocks along it.
class Granularity {
 public:
  explicit Granularity(OnnxNode& node) : x_(node.Input(0)), block_(node.Int("block_size", 0)) {
    const int64_t axis = node.Int("axis", 1);
    if (Collapsed(node.Input(1)).rank() > 0) axis_ = node.ResolvedAxis(axis, x_.rank());
  }

  std::optional<int64_t> axis() const { return axis_; }
  int64_t block_size() const { return axis_ ? std::max<int64_t>(block_, 0) : 0; }

  Expression Spread(Expression parameter) const {
    if (parameter.rank() == 0 || !axis_) return parameter.AsScalar();
    if (block_ > 0) return parameter.Gather(x_.Extent(*axis_).Iota() / block_, *axis_);
    return parameter.Reshape({x_.Extent(*axis_)}).Along(*axis_, x_.rank());
  }

 private:
  Expression x_;
  int64_t block_;
  std::optional<int64_t> axis_;
};

DataType QuantizedOutputType(OnnxNode& node) {
  const int64_t number = node.Int("output_dtype", 0);
  if (node.HasInput(2)) return node.Input(2).data_type();
  if (const std::optional<DataType> narrow = FourBitType(number)) return *narrow;
  const absl::StatusOr<DataType> type =
      ReadDataType(number == 0 ? int64_t{DataType::kUint8} : number);
  if (!type.ok()) node.Fail(type.status());
  return type.value_or(DataType::kUint8);
}

ValueId QuantizeLinear(OnnxNode& node) {
  node.Ignore("saturate");  // It concerns only 8-bit floats.
  const Granularity granularity(node);
  const Expression scale = Collapsed(node.Input(1));
  const DataType type = QuantizedOutputType(node);
  const Expression zero_point = Collapsed(PlainIntegers(node.InputOr(2, 0, type.storage())));
  Expression real = node.Input(0), divisor = granularity.Spread(scale);
  // 16-bit floats are divided in float32, as in ONNX Runtime, unless the node asks for less.
  const DataType precision = node.TypeAttribute("precision", Widened(scale).data_type());
  if (ElementBytes(precision) == 2) {
    const auto rounded = [&](Expression x) { return node.Wrap(node.Convert(x, precision)); };
    real = AsStored(rounded(real) / rounded(divisor));
    divisor = real.Scalar(1);
  } else {
    divisor = divisor.To(precision);
  }
  const Expression stored = Quantize(real, divisor, granularity.Spread(zero_point));
  if (!HasFourBits(type)) return stored;
  const int lowest = type.storage() == DataType::kInt8 ? -8 : 0;
  return Min(Max(stored, lowest), lowest + 15).Emit("Reinterpret", {}, {{"scale", Floats{1}}});
}

ValueId DequantizeLinear(OnnxNode& node) {
  const Granularity granularity(node);
  const auto [stored, scale, zero_point] = Quantized::FromInputs(node, 0);
  const Expression factor = granularity.Spread(scale).To(DataType::kFloat32);
  const Expression real = Quantized{stored, factor, granularity.Spread(zero_point)}.Real().To(
      node.TypeAttribute("output_dtype", scale.data_type()));
  node.dequantizations()[real] = {node.Input(0), scale, zero_point, granularity.axis(),
                                  granularity.block_size()};
  return real;
}

ValueId DynamicQuantizeLinear(OnnxNode& node) {
  const auto [stored, scale, zero_point] = Quantized::Dynamically(node.Input(0));
  node.AddOutput(scale);
  node.AddOutput(zero_point);
  return stored;
}

Lowering Unary(Expression (*formula)(OnnxNode&, Expression)) {
  return [formula](OnnxNode& node) { return OnRealValues(node, formula); };
}

Expression Softmax(OnnxNode& node, Expression x) {
  const int64_t axis = node.Axis(-1, x.rank());
  if (node.Int("opset", 13) >= 13) return x.Emit("Softmax", {}, {{"axis", Dims{axis}}});
  return x.Emit("Flatten", {}, {{"axis", Dims{axis}}}).Emit("Softmax").Reshape({x.Shape()});
}

ValueId Concat(OnnxNode& node) {
  std::vector<Expression> parts = {Quantized::FromInputs(node, 2).Real()};
  for (size_t i = 5; i < node.input_count(); i += 3)
    parts.push_back(Quantized::FromInputs(node, i).Real());
  return QuantizeOutput(node, Concatenate(parts, node.Int("axis", 0)), 0,
                        node.Input(2).data_type());
}

ValueId QuantizedWhere(OnnxNode& node) {
  const Expression if_true = Quantized::FromInputs(node, 1).Real(),
                   if_false = Quantized::FromInputs(node, 4).Real();
  return QuantizeOutput(node, node.Input(0).Select(if_true, if_false), 7,
                        node.Input(1).data_type());
}

}  // namespace

void AddQuantization(LoweringTable& table) {
  table["DequantizeLinear"] = table["com.microsoft.DequantizeLinear"] = DequantizeLinear;
  table["DynamicQuantizeLinear"] = DynamicQuantizeLinear;
  table["QuantizeLinear"] = table["com.microsoft.QuantizeLinear"] = QuantizeLinear;
  for (const auto& [name, mode] :
       Modes{{"com.microsoft.QLinearAdd", "ADD"}, {"com.microsoft.QLinearMul", "MUL"}}) {
    table[name] = [mode](OnnxNode& node) {
      const Expression left = Quantized::FromInputs(node, 0).Real(),
                       right = Quantized::FromInputs(node, 3).Real();
      return QuantizeOutput(node, left.Apply(mode, {right}), 6, node.Input(0).data_type());
    };
  }
  table["com.microsoft.QLinearConcat"] = Concat;
  table["com.microsoft.QLinearLeakyRelu"] =
      Unary([](OnnxNode& node, Expression x) { return LeakyRelu(x, node.Float("alpha", 0.01F)); });
  table["com.microsoft.QLinearSigmoid"] =
      Unary([](OnnxNode&, Expression x) { return x.Apply("SIGMOID"); });
  table["com.microsoft.QLinearSoftmax"] = Unary(Softmax);
  table["com.microsoft.QLinearWhere"] = QuantizedWhere;
}

}  // namespace quern::onnx_import
