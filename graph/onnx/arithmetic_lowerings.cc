// Element-wise operators, reductions, matrix products and normalizations.
#include <algorithm>
#include <limits>

#include "graph/onnx/lowerings.h"

namespace quern::onnx_import {
namespace {

ValueId Reduce(OnnxNode& node, const std::string& mode) {
  const ValueId input = node.Input(0);
  Dims axes = node.IntsFromAttributeOrInput("axes", 1).value_or(Dims());
  if (node.Int("noop_with_empty_axes", 0) == 0 && axes.empty()) {
    axes = Range(0, node.Type(input).rank());
  }
  const ValueId reduced = node.Emit("Reduce", {input}, {{"mode", mode}, {"axes", axes}});
  return node.Int("keepdims", 1) != 0 ? reduced : node.Emit("Squeeze", {reduced}, {{"axes", axes}});
}

ValueId Gemm(OnnxNode& node) {
  const auto matrix = [&](size_t index, std::string_view transposed) {
    const ValueId input = node.Input(index);
    if (node.Type(input).rank() != 2) {
      return node.Fail(InvalidArgument("expected a matrix, got ", node.Type(input)));
    }
    if (node.Int(transposed, 0) == 0) return input;
    return node.Transpose(input, {1, 0});
  };
  const auto scaled = [&](ValueId value, double factor) {
    if (factor == 1) return value;
    return node.Elemwise("MUL", {value, node.EmitScalar(factor, node.Type(value).data_type)});
  };
  const double alpha = node.Float("alpha", 1), beta = node.Float("beta", 1);
  const ValueId product =
      scaled(node.Emit("MatMul", {matrix(0, "transA"), matrix(1, "transB")}), alpha);
  if (!node.HasInput(2) || beta == 0) return product;
  return node.Elemwise("ADD", {product, scaled(node.Input(2), beta)});
}

ValueId MatMul(OnnxNode& node) {
  ValueId left = node.Input(0), right = node.Input(1);
  Dims added_axes;
  if (node.Type(left).rank() == 1) {
    left = node.Emit("Unsqueeze", {left}, {{"axes", Dims{0}}});
    added_axes.push_back(-2);
  }
  if (node.Type(right).rank() == 1) {
    right = node.Emit("Unsqueeze", {right}, {{"axes", Dims{1}}});
    added_axes.push_back(-1);
  }
  const ValueId product = node.Emit("MatMul", {left, right});
  return added_axes.empty() ? product : node.Emit("Squeeze", {product}, {{"axes", added_axes}});
}

ValueId Clip(OnnxNode& node) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const ValueId input = node.Input(0);
  Floats bounds = {node.Float("min", -kInfinity), node.Float("max", kInfinity)};
  bool constant_bounds = true;
  for (size_t i : {1, 2}) {
    if (!node.HasInput(i)) continue;
    const std::optional<Tensor> bound = node.Constant(node.Input(i));
    const bool scalar = bound && bound->type() == TensorType{DataType::kFloat32, {}};
    if (scalar) bounds[i - 1] = bound->values<float>()[0];
    constant_bounds &= scalar;
  }
  if (constant_bounds && IsFloat(node.Type(input).data_type)) {
    return node.Emit("Elemwise", {input}, {{"mode", "CLAMP"}, {"parameters", bounds}});
  }
  const ValueId raised = node.HasInput(1) ? node.Elemwise("MAX", {input, node.Input(1)}) : input;
  return node.HasInput(2) ? node.Elemwise("MIN", {raised, node.Input(2)}) : raised;
}

ValueId Softmax(OnnxNode& node) {
  const ValueId input = node.Input(0);
  if (node.opset() >= 13)
    return node.Emit("Softmax", {input}, {{"axis", Dims{node.Int("axis", -1)}}});
  // Earlier opsets normalize over the axis and all after it.
  const int64_t axis = node.Int("axis", 1);
  if (axis == -1 || axis == node.Type(input).rank() - 1) return node.Emit("Softmax", {input});
  const ValueId rows = node.Emit("Flatten", {input}, {{"axis", Dims{axis}}});
  return node.Emit("Reshape", {node.Emit("Softmax", {rows}), node.Emit("Shape", {input})},
                   {{"allow_zero", Dims{1}}});
}

ValueId BatchNormalization(OnnxNode& node) {
  node.Ignore("momentum");
  if (node.Int("training_mode", 0) != 0 || node.Int("spatial", 1) != 1) {
    return node.Fail(Unimplemented("only inference with statistics per channel is supported"));
  }
  // The statistics may be wider than the data.
  const DataType type = node.Type(node.Input(0)).data_type,
                 widest = std::ranges::max(
                     {type, node.Type(node.Input(1)).data_type, node.Type(node.Input(3)).data_type},
                     {}, ElementBytes);
  std::vector<ValueId> inputs = node.Inputs();
  for (ValueId& input : inputs) input = node.Convert(input, widest);
  return node.Convert(
      node.Emit("BatchNormalization", inputs, {{"epsilon", Floats{node.Float("epsilon", 1e-5F)}}}),
      type);
}

ValueId Dropout(OnnxNode& node) {
  node.Ignore("ratio");
  node.Ignore("seed");
  if (node.HasInput(2)) {
    const std::optional<Tensor> training = node.Constant(node.Input(2));
    if (!training || training->bytes() != std::string(1, 0)) {
      return node.Fail(Unimplemented("training_mode must be constant and false"));
    }
  }
  return node.Emit("Identity", {node.Input(0)});
}

ValueId Div(OnnxNode& node) {
  return node.Elemwise(IsFloat(node.Type(node.Input(0)).data_type) ? "TRUE_DIV" : "TRUNC_DIV",
                       node.Inputs());
}

ValueId Mod(OnnxNode& node) {
  return node.Elemwise(node.Int("fmod", 0) != 0 ? "MOD" : "FLOOR_MOD", node.Inputs());
}

ValueId BitShift(OnnxNode& node) {
  return node.Elemwise(node.Take<std::string>("direction") == "LEFT" ? "SHL" : "SHR",
                       node.Inputs());
}

ValueId Pow(OnnxNode& node) {
  const ValueId base = node.Input(0), exponent = node.Input(1);
  if (const DataType type = node.Type(base).data_type; !IsFloat(type)) {
    const auto real = [&](ValueId value) { return node.Convert(value, DataType::kFloat64); };
    return node.Convert(node.Elemwise("POW", {real(base), real(exponent)}), type);
  }
  const std::optional<Tensor> constant = node.Constant(exponent);
  if (constant && constant->type() == TensorType{DataType::kFloat32, {}}) {
    return node.Emit("PowC", {base}, {{"exponent", Floats{constant->values<float>()[0]}}});
  }
  return node.Elemwise("POW", {base, node.Convert(exponent, node.Type(base).data_type)});
}

ValueId Gelu(OnnxNode& node) {
  if (node.Take<std::string>("approximate").value_or("none") != "none") {
    return node.Fail(Unimplemented("approximate must be none"));
  }
  return node.Elemwise("GELU", node.Inputs());
}

ValueId Cast(OnnxNode& node) {
  node.Ignore("saturate");  // These two concern only 8-bit floats.
  node.Ignore("round_mode");
  const int64_t number = node.Int("to", 0);
  const std::optional<DataType> type = DataTypeFromNumber(number);
  return type ? node.Convert(node.Input(0), *type)
              : node.Fail(Unimplemented("unsupported data type ", number));
}

// For Sum, Max and Min, which take any number of inputs.
ValueId Fold(OnnxNode& node, const std::string& mode) {
  ValueId result = node.Input(0);
  const size_t count = node.Inputs().size();
  for (size_t i = 1; i < count; ++i) result = node.Elemwise(mode, {result, node.Input(i)});
  return result;
}

using Modes = std::initializer_list<std::pair<const char*, const char*>>;

}  // namespace

void AddArithmeticLowerings(LoweringTable& table) {
  for (const auto& [name, mode] :
       Modes{{"Abs", "ABS"},         {"Acos", "ACOS"},       {"Add", "ADD"},
             {"And", "AND"},         {"Asin", "ASIN"},       {"Ceil", "CEIL"},
             {"Cos", "COS"},         {"Equal", "EQ"},        {"Erf", "ERF"},
             {"Exp", "EXP"},         {"Floor", "FLOOR"},     {"HardSwish", "H_SWISH"},
             {"Less", "LT"},         {"LessOrEqual", "LEQ"}, {"Log", "LOG"},
             {"Mul", "MUL"},         {"Neg", "NEGATE"},      {"Not", "NOT"},
             {"Or", "OR"},           {"Relu", "RELU"},       {"Round", "ROUND_EVEN"},
             {"Sigmoid", "SIGMOID"}, {"Sin", "SIN"},         {"Sqrt", "SQRT"},
             {"Sub", "SUB"},         {"Tanh", "TANH"},       {"Xor", "XOR"}}) {
    table[name] = [mode](OnnxNode& node) { return node.Elemwise(mode, node.Inputs()); };
  }
  for (const auto& [name, mode] : Modes{{"Greater", "LT"}, {"GreaterOrEqual", "LEQ"}}) {
    table[name] = [mode](OnnxNode& node) {
      return node.Elemwise(mode, {node.Input(1), node.Input(0)});
    };
  }
  for (const auto& [name, mode] : Modes{{"Max", "MAX"}, {"Min", "MIN"}, {"Sum", "ADD"}}) {
    table[name] = [mode](OnnxNode& node) { return Fold(node, mode); };
  }
  for (const auto& [name, mode] : Modes{{"ReduceMax", "MAX"},
                                        {"ReduceMean", "MEAN"},
                                        {"ReduceMin", "MIN"},
                                        {"ReduceProd", "PRODUCT"},
                                        {"ReduceSum", "SUM"},
                                        {"ReduceSumSquare", "SUM_SQR"}}) {
    table[name] = [mode](OnnxNode& node) { return Reduce(node, mode); };
  }
  table["BatchNormalization"] = BatchNormalization;
  table["BitShift"] = BitShift;
  table["Cast"] = Cast;
  table["Clip"] = Clip;
  table["Div"] = Div;
  table["Dropout"] = Dropout;
  table["Gelu"] = Gelu;
  table["Gemm"] = Gemm;
  table["MatMul"] = MatMul;
  table["Mod"] = Mod;
  table["Pow"] = Pow;
  table["Softmax"] = Softmax;
}

}  // namespace quern::onnx_import
