// Where they can, these avoid Select, which a product does not take into its epilogue.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/lowerings/training.h"

namespace quern::onnx_import {
namespace {

Expression Softplus(Expression x) { return Binary("LOG_SUM_EXP", x, 0); }

Expression Elu(Expression x, double alpha, double width = 1) {
  const Expression negative = Min(x, 0);
  return (width == 1 ? negative : negative / width).Apply("EXPM1") * alpha + Max(x, 0);
}

ValueId Gelu(OnnxNode& node) {
  const Expression input = node.Input(0);
  if (node.Choice("approximate", "none", {"NONE", "TANH"}) == "NONE") return input.Apply("GELU");
  // (1 + tanh(y)) / 2 is sigmoid(2y).
  const Expression x = Widened(input);
  const double factor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return (((x * x * (0.044715 * factor) + factor) * x).Apply("SIGMOID") * x).To(input.data_type());
}

ValueId HardSigmoid(OnnxNode& node) {
  const Expression line = node.Input(0) * node.Float("alpha", 0.2F) + node.Float("beta", 0.5);
  return line.Emit("Elemwise", {}, {{"mode", "CLAMP"}, {"parameters", Floats{0, 1}}});
}

ValueId PRelu(OnnxNode& node) {
  const Expression x = node.Input(0), slope = node.Input(1);
  const std::optional<Floats> known = KnownNumbers(slope);
  if (known && std::ranges::all_of(*known, [](double value) { return std::isfinite(value); }))
    return Min(x, 0) * slope + Max(x, 0);
  // A slope that is not finite must not reach the positive elements.
  return Less(0, x).Select(x, x * slope);
}

ValueId Shrink(OnnxNode& node) {
  const Expression input = node.Input(0), real = Widened(input);
  const double bias = node.Float("bias", 0), bound = node.Float("lambd", 0.5);
  const Expression x = KeepsIntegers(input, bias) ? input.To(DataType::kInt64) : real;
  return Less(real, -bound)
      .Select(x + bias, Less(bound, real).Select(x - bias, x.Scalar(0)))
      .To(input.data_type());
}

ValueId Dropout(OnnxNode& node) {
  if (node.HasInput(2) && node.Input(2).KnownValue() != 0) return DropoutInTraining(node);
  node.Ignore("ratio");
  node.Ignore("seed");
  const Expression x = node.Input(0);
  node.AddOutput(
      node.Scalar(1, node.opset() < 10 ? x.data_type() : DataType::kBool).Broadcast(x.Shape()));
  return x;
}

}  // namespace

void AddActivations(LoweringTable& table) {
  for (const auto& [name, mode] : Modes{
           {"HardSwish", "H_SWISH"}, {"Relu", "RELU"}, {"Sigmoid", "SIGMOID"}, {"Tanh", "TANH"}}) {
    table[name] = [mode](OnnxNode& node) { return node.Elemwise(mode, node.Inputs()); };
  }
  table["Celu"] = [](OnnxNode& node) {
    const double alpha = node.Float("alpha", 1);
    return Elu(node.Input(0), alpha, alpha);
  };
  table["Dropout"] = Dropout;
  table["Elu"] = [](OnnxNode& node) { return Elu(node.Input(0), node.Float("alpha", 1)); };
  table["Gelu"] = Gelu;
  table["HardSigmoid"] = HardSigmoid;
  table["LeakyRelu"] = [](OnnxNode& node) {
    return LeakyRelu(node.Input(0), node.Float("alpha", 0.01F));
  };
  table["Mish"] = [](OnnxNode& node) {
    return Softplus(node.Input(0)).Apply("TANH") * node.Input(0);
  };
  table["PRelu"] = PRelu;
  table["Selu"] = [](OnnxNode& node) {
    return Elu(node.Input(0), node.Float("alpha", 1.67326319F)) * node.Float("gamma", 1.05070102F);
  };
  table["Shrink"] = Shrink;
  table["Softplus"] = [](OnnxNode& node) { return Softplus(node.Input(0)); };
  table["Softsign"] = [](OnnxNode& node) {
    return node.Input(0) / (node.Input(0).Apply("ABS") + 1);
  };
  table["Swish"] = [](OnnxNode& node) {
    return (node.Input(0) * node.Float("alpha", 1)).Apply("SIGMOID") * node.Input(0);
  };
  table["ThresholdedRelu"] = [](OnnxNode& node) {
    const Expression x = node.Input(0);
    return (x - node.Float("alpha", 1)).Apply("SWITCH_GT0", {x});
  };
}

}  // namespace quern::onnx_import
