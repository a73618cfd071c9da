// The products, biases and activations that ONNX Runtime's optimizers join. They are taken apart
// into the standard operators, and the scheduler joins them again.
#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

// Writes a standard operator as a part of this node.
Expression StandardPart(OnnxNode& node, const std::string& op,
                        std::vector<std::optional<ValueId>> inputs,
                        OnnxNode::AttributeMap attributes = {}) {
  if (!node.status().ok()) return node.Refuse(node.status());
  OnnxNode part(node.builder(), node.dequantizations(),
                {node.name(), node.opset(), std::move(inputs), 1, std::move(attributes)});
  const ValueId result = Lowerings().at(op)(part);
  const absl::Status status = part.Finish();
  return status.ok() ? node.Wrap(result) : node.Refuse(status);
}

Expression PlusOptionalInput(OnnxNode& node, Expression x, size_t index) {
  return node.HasInput(index) ? x + node.Input(index) : x;
}

Expression TanhGelu(OnnxNode& node, Expression x) {
  return StandardPart(node, "Gelu", {x}, {{"approximate", std::string("tanh")}});
}

// Applies the standard operator that the attribute `activation` names, if any.
Expression NamedActivation(OnnxNode& node, Expression x, OnnxNode::AttributeMap parameters) {
  constexpr std::string_view kActivations[] = {
      "Elu",     "HardSigmoid", "HardSwish", "LeakyRelu", "Relu",           "Selu",
      "Sigmoid", "Softplus",    "Softsign",  "Tanh",      "ThresholdedRelu"};
  const std::string name = node.Take<std::string>("activation").value_or("");
  if (name.empty()) return x;
  if (name == "Clip" && parameters.size() == 2 && parameters.contains("beta") &&
      parameters.contains("alpha")) {
    const auto bound = [&](const char* key) { return std::get<Floats>(parameters.at(key))[0]; };
    return x.Emit("Elemwise", {},
                  {{"mode", "CLAMP"}, {"parameters", Floats{bound("alpha"), bound("beta")}}});
  }
  if (std::ranges::count(kActivations, name) == 0) {
    return node.Refuse(Unimplemented("the activation '", absl::CHexEscape(name), "' with ",
                                     parameters.size(), " parameters is not supported"));
  }
  return StandardPart(node, name, {x}, std::move(parameters));
}

ValueId FusedConv(OnnxNode& node) {
  const Floats listed = node.Take<Floats>("activation_params").value_or(Floats());
  if (listed.size() > 2)
    return node.Fail(InvalidArgument("expected at most 2 activation_params, got ", listed.size()));
  OnnxNode::AttributeMap parameters;
  for (size_t i = 0; i < listed.size(); ++i)
    parameters[i == 0 ? "alpha" : "beta"] = Floats{listed[i]};
  const Expression sums = node.Wrap(Lowerings().at("Conv")(node));
  return NamedActivation(node, PlusOptionalInput(node, sums, 3), std::move(parameters));
}

// Its filter has the channels last too.
ValueId NhwcConv(OnnxNode& node) {
  OnnxNode::AttributeMap attributes;
  for (auto& [name, value] : node.TakeAttributes())
    std::visit([&](auto& held) { attributes[name] = std::move(held); }, value);
  const int64_t last = node.Input(0).rank() - 1;
  std::vector<std::optional<ValueId>> inputs = {node.Input(0).MoveAxis(last, 1),
                                                node.Input(1).MoveAxis(last, 1)};
  if (node.HasInput(2)) inputs.emplace_back(node.Input(2));
  return StandardPart(node, "Conv", std::move(inputs), std::move(attributes)).MoveAxis(1, last);
}

ValueId FusedGemm(OnnxNode& node) {
  OnnxNode::AttributeMap parameters;
  for (const char* name : {"alpha", "beta", "gamma"}) {
    const std::string attribute = absl::StrCat("activation_", name);
    if (node.HasAttribute(attribute)) parameters[name] = Floats{node.Float(attribute, 0)};
  }
  return NamedActivation(node, node.Wrap(Lowerings().at("Gemm")(node)), std::move(parameters));
}

ValueId FusedMatMul(OnnxNode& node) {
  const auto operand = [&](size_t index, std::string_view letter) {
    Expression x = node.Input(index);
    const int64_t rank = x.rank();
    if (node.Flag(absl::StrCat("transBatch", letter)) && rank > 2) x = x.MoveAxis(0, rank - 2);
    return node.Flag(absl::StrCat("trans", letter)) && rank > 1 ? x.MoveAxis(rank - 2, rank - 1)
                                                                : x;
  };
  const Expression product = StandardPart(node, "MatMul", {operand(0, "A"), operand(1, "B")});
  const double alpha = node.Float("alpha", 1);
  return alpha == 1 ? product : product * alpha;
}

ValueId BiasSplitGelu(OnnxNode& node) {
  const Expression x = node.Input(0) + node.Input(1), half = x.Extent(-1) / 2;
  // Reshape refuses an odd width.
  const Expression halves = x.Reshape({x.Extents(Range(0, x.rank() - 1)), node.List({2}), half});
  return (halves.Part(-2, 1, 2).Apply("GELU") * halves.Part(-2, 0, 1)).Squeeze({-2});
}

}  // namespace

void AddFusedLayers(LoweringTable& table) {
  table["com.microsoft.BiasAdd"] = [](OnnxNode& node) {
    const Expression biased = node.Input(0) + node.Input(1);
    return biased + node.Input(2);
  };
  table["com.microsoft.BiasGelu"] = [](OnnxNode& node) {
    return (node.Input(0) + node.Input(1)).Apply("GELU");
  };
  table["com.microsoft.BiasSplitGelu"] = BiasSplitGelu;
  table["com.microsoft.FastGelu"] = [](OnnxNode& node) {
    return TanhGelu(node, PlusOptionalInput(node, node.Input(0), 1));
  };
  table["com.microsoft.FusedConv"] = FusedConv;
  table["com.microsoft.FusedGemm"] = FusedGemm;
  table["com.microsoft.FusedMatMul"] = table["com.microsoft.TransposeMatMul"] = FusedMatMul;
  table["com.microsoft.Gelu"] = [](OnnxNode& node) { return node.Input(0).Apply("GELU"); };
  table["com.microsoft.GemmFastGelu"] = [](OnnxNode& node) {
    const Expression product = StandardPart(node, "MatMul", {node.Input(0), node.Input(1)});
    return TanhGelu(node, PlusOptionalInput(node, product, 2));
  };
  table["com.microsoft.NhwcConv"] = NhwcConv;
  table["com.microsoft.QuickGelu"] = [](OnnxNode& node) {
    const Expression x = node.Input(0);
    const double alpha = node.Float("alpha", 1.702F);
    return (alpha == 1 ? x : x * alpha).Apply("SIGMOID") * x;
  };
}

}  // namespace quern::onnx_import
