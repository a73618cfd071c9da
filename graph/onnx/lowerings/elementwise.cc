// Arithmetic, logic and conversions, element by element.
#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

ValueId Clip(OnnxNode& node) {
  const Expression input = node.Input(0);
  Floats bounds = {node.Float("min", -kInfinity), node.Float("max", kInfinity)};
  bool constant_bounds = true;
  for (size_t i : {1, 2}) {
    if (!node.HasInput(i)) continue;
    const std::optional<Tensor> bound = node.Input(i).constant();
    const bool scalar = bound && bound->type() == TensorType{DataType::kFloat32, {}};
    if (scalar) bounds[i - 1] = bound->values<float>()[0];
    constant_bounds &= scalar;
  }
  if (constant_bounds && IsFloat(input.data_type())) {
    return input.Emit("Elemwise", {}, {{"mode", "CLAMP"}, {"parameters", bounds}});
  }
  const Expression raised = node.HasInput(1) ? Max(input, node.Input(1)) : input;
  return node.HasInput(2) ? Min(raised, node.Input(2)) : raised;
}

// Exact for a whole exponent, whatever its type.
Expression IntegerPower(Expression base, Expression exponent) {
  const DataType type = base.data_type();
  const Expression exact =
      base.To(DataType::kInt64).Apply("POW", {exponent.To(DataType::kInt64)}).To(type);
  if (!IsFloat(exponent.data_type())) return exact;
  const Expression real = exponent.To(DataType::kFloat64);
  return Equal(real, real.Apply("FLOOR"))
      .Select(exact, Widened(base).Apply("POW", {real}).To(type));
}

ValueId Pow(OnnxNode& node) {
  const Expression base = node.Input(0), exponent = node.Input(1);
  const DataType type = base.data_type();
  if (!IsFloat(type)) return IntegerPower(base, exponent);
  const std::optional<Floats> known = exponent.rank() == 0 ? KnownNumbers(exponent) : std::nullopt;
  if (known) return Power(base, known->front());
  // The base's type might round an odd exponent to an even one.
  const DataType common = exponent.data_type() == type ? type : DataType::kFloat64;
  return base.To(common).Apply("POW", {exponent.To(common)}).To(type);
}

ValueId Convert(OnnxNode& node, DataType type) {
  node.Ignore("saturate");  // These two concern only 8-bit floats.
  node.Ignore("round_mode");
  // A model that asks for a 16-bit float gets its rounding.
  const bool narrows = IsFloat(type) && ElementBytes(type) == 2;
  return narrows ? node.Wrap(node.Convert(node.Input(0), type)) : node.Input(0).To(type);
}

ValueId Cast(OnnxNode& node) {
  if (!node.HasAttribute("to")) return node.Fail(InvalidArgument("attribute 'to' is missing"));
  return Convert(node, node.TypeAttribute("to", DataType::kFloat32));
}

// For operators that take any number of inputs.
Expression Fold(OnnxNode& node, const std::string& mode) {
  Expression result = node.Input(0);
  for (size_t i = 1; i < node.input_count(); ++i) result = result.Apply(mode, {node.Input(i)});
  return result;
}

ValueId IsInf(OnnxNode& node) {
  const Expression x = AsStored(node.Input(0));
  const bool positive = node.Flag("detect_positive", true),
             negative = node.Flag("detect_negative", true);
  if (positive && negative) return Equal(x.Apply("ABS"), kInfinity);
  // Nothing equals NaN.
  return Equal(x, positive   ? kInfinity
                  : negative ? -kInfinity
                             : std::numeric_limits<double>::quiet_NaN());
}

Expression Sign(Expression x) {
  return Less(0, x).Select(x.Scalar(1), Less(x, 0).Select(x.Scalar(-1), x));
}

}  // namespace

void AddElementwise(LoweringTable& table) {
  for (const auto& [name, mode] :
       Modes{{"Abs", "ABS"},     {"Acos", "ACOS"},      {"Add", "ADD"},      {"And", "AND"},
             {"Asin", "ASIN"},   {"BitwiseAnd", "AND"}, {"BitwiseOr", "OR"}, {"BitwiseXor", "XOR"},
             {"Ceil", "CEIL"},   {"Cos", "COS"},        {"Equal", "EQ"},     {"Erf", "ERF"},
             {"Exp", "EXP"},     {"Floor", "FLOOR"},    {"Less", "LT"},      {"LessOrEqual", "LEQ"},
             {"Log", "LOG"},     {"Mul", "MUL"},        {"Neg", "NEGATE"},   {"Not", "NOT"},
             {"Or", "OR"},       {"Sin", "SIN"},        {"Sqrt", "SQRT"},    {"Sub", "SUB"},
             {"Xor", "XOR"},     {"Tan", "TAN"},        {"Sinh", "SINH"},    {"Cosh", "COSH"},
             {"Asinh", "ASINH"}, {"Acosh", "ACOSH"},    {"Atanh", "ATANH"}}) {
    table[name] = [mode](OnnxNode& node) { return node.Elemwise(mode, node.Inputs()); };
  }
  for (const auto& [name, mode] : Modes{{"Max", "MAX"}, {"Min", "MIN"}, {"Sum", "ADD"}}) {
    table[name] = [mode](OnnxNode& node) { return Fold(node, mode); };
  }
  table["Atan"] = [](OnnxNode& node) { return Binary("ATAN2", node.Input(0), 1); };
  table["BitShift"] = [](OnnxNode& node) {
    return node.Elemwise(node.Choice("direction", "", {"LEFT", "RIGHT"}) == "LEFT" ? "SHL" : "SHR",
                         node.Inputs());
  };
  table["BitwiseNot"] = [](OnnxNode& node) { return -node.Input(0) - 1; };
  table["Cast"] = Cast;
  table["CastLike"] = [](OnnxNode& node) { return Convert(node, node.Input(1).data_type()); };
  table["Clip"] = Clip;
  table["Div"] = [](OnnxNode& node) { return node.Input(0) / node.Input(1); };
  table["Greater"] = [](OnnxNode& node) { return Less(node.Input(1), node.Input(0)); };
  table["GreaterOrEqual"] = [](OnnxNode& node) { return AtMost(node.Input(1), node.Input(0)); };
  table["IsInf"] = IsInf;
  table["IsNaN"] = [](OnnxNode& node) { return Equal(node.Input(0), node.Input(0)).Apply("NOT"); };
  table["Mean"] = [](OnnxNode& node) { return Fold(node, "ADD") / node.input_count(); };
  table["Mod"] = [](OnnxNode& node) {
    return node.Elemwise(node.Flag("fmod") ? "MOD" : "FLOOR_MOD", node.Inputs());
  };
  table["Pow"] = Pow;
  table["Reciprocal"] = [](OnnxNode& node) { return 1 / node.Input(0); };
  table["Round"] = [](OnnxNode& node) {
    return AsStored(node.Input(0)).Apply("ROUND_EVEN").To(node.Input(0).data_type());
  };
  table["Sign"] = [](OnnxNode& node) {
    return Sign(AsStored(node.Input(0))).To(node.Input(0).data_type());
  };
  table["Where"] = [](OnnxNode& node) { return node.Emit("Select", node.Inputs()); };
}

}  // namespace quern::onnx_import
