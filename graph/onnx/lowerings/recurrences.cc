// LSTM, GRU and RNN: one product for the inputs of all steps, and then the steps each way.
#include "absl/strings/ascii.h"
#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

enum Input {
  kSequence,
  kWeights,
  kRecurrentWeights,
  kBiases,
  kLengths,
  kInitialStates,
  kPeepholes = 7
};

struct Cell {
  std::string name;
  int64_t states;
  // The IR's names for what ONNX lists as `activations`.
  OnnxNode::Texts activations;
};

// For each direction.
std::vector<Attributes> ReadSettings(OnnxNode& node, const Cell& cell) {
  // These concern only activations that the IR refuses.
  node.Ignore("activation_alpha");
  node.Ignore("activation_beta");
  node.Ignore("hidden_size");  // The weights tell.
  if (node.Flag("input_forget")) node.Fail(Unimplemented("input_forget is not supported"));
  const std::string direction =
      node.Choice("direction", "forward", {"FORWARD", "REVERSE", "BIDIRECTIONAL"});
  const Attributes common{{"cell", cell.name}, {"clip", Floats{node.Float("clip", 0)}}};
  std::vector<Attributes> settings(direction == "BIDIRECTIONAL" ? 2 : 1, common);
  settings.back()["reverse"] = Dims{direction == "FORWARD" ? 0 : 1};
  const OnnxNode::Texts given =
      node.Take<OnnxNode::Texts>("activations").value_or(OnnxNode::Texts());
  const size_t each = cell.activations.size(), needed = each * settings.size();
  if (!given.empty() && given.size() < needed)
    node.Fail(InvalidArgument("expected ", needed, " activations, got ", given.size()));
  for (size_t i = 0; i < std::min(given.size(), needed); ++i)
    settings[i / each][cell.activations[i % each]] = absl::AsciiStrToUpper(given[i]);
  return settings;
}

ValueId Recur(OnnxNode& node, const Cell& cell) {
  const bool batch_first = node.Flag("layout");
  const auto swapped = [&](Expression x) { return batch_first ? x.Transpose({1, 0, 2}) : x; };
  const Expression x = swapped(node.Input(kSequence)), steps = x.Extent(0), batch = x.Extent(1);
  const Expression width = node.Input(kRecurrentWeights).Extent(1),
                   hidden = node.Input(kRecurrentWeights).Extent(2);
  const Expression lengths =
      node.HasInput(kLengths) ? node.Input(kLengths).To(DataType::kInt64) : steps.Broadcast(batch);
  // For each output, its part from each direction.
  std::vector<std::vector<Expression>> outputs(1 + cell.states);
  for (const Attributes& settings : ReadSettings(node, cell)) {
    const Expression direction =
        node.Scalar(static_cast<double>(outputs[0].size()), DataType::kInt64);
    const auto own = [&](size_t input, const std::vector<Expression>& shape,
                         bool is_state = false) {
      if (!node.HasInput(input)) return x.Scalar(0).Broadcast(Concatenate(shape));
      return (is_state ? swapped(node.Input(input)) : node.Input(input))
          .Gather(direction)
          .Reshape(shape);
    };
    const Expression biases = own(kBiases, {node.List({2}), width});
    const Expression inputs =
        MatrixProduct(x, node.Input(kWeights).Gather(direction).Transpose({1, 0})) +
        biases.Part(0, 0, 1).Squeeze({0});
    std::vector<ValueId> operands = {inputs, node.Input(kRecurrentWeights).Gather(direction),
                                     biases.Part(0, 1, 2).Squeeze({0}), lengths};
    for (int64_t i = 0; i < cell.states; ++i)
      operands.push_back(own(kInitialStates + i, {batch, hidden}, /*is_state=*/true));
    if (cell.name == "LSTM") operands.push_back(own(kPeepholes, {node.List({3}), hidden}));
    const std::vector<ValueId> results = node.EmitAll("RecurrentSteps", operands, settings);
    if (!node.status().ok()) return results[0];
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i].push_back(node.Wrap(results[i]).Unsqueeze({i == 0 ? 2 : 0}));
  }
  for (int64_t i = 1; i <= cell.states; ++i) node.AddOutput(swapped(Concatenate(outputs[i])));
  // The directions lie side by side, which is how the next layer reads them.
  return Concatenate(outputs[0], 2).Transpose(batch_first ? Dims{1, 0, 2, 3} : Dims{0, 2, 1, 3});
}

}  // namespace

void AddRecurrences(LoweringTable& table) {
  table["GRU"] = [](OnnxNode& node) {
    return Recur(node, {node.Flag("linear_before_reset") ? "GRU_LINEAR_BEFORE_RESET" : "GRU",
                        1,
                        {"gate_activation", "activation"}});
  };
  table["LSTM"] = [](OnnxNode& node) {
    return Recur(node, {"LSTM", 2, {"gate_activation", "activation", "output_activation"}});
  };
  table["RNN"] = [](OnnxNode& node) { return Recur(node, {"RNN", 1, {"activation"}}); };
}

}  // namespace quern::onnx_import
