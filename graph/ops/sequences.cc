// Operators whose elements follow from the ones before.
#include "graph/ops/families.h"

namespace quern::ops {
namespace {

// Input 1 gives the axis.
absl::StatusOr<TensorType> InferAccumulate(Inference node) {
  const TensorType& input = node.input(0);
  const Value& axis = *node.inputs[1];
  if (!IsFloat(input.data_type) && !IsInteger(input.data_type))
    return InvalidArgument("cannot accumulate ", input);
  if (axis.type.elements() != 1) return InvalidArgument("expected one axis, got ", axis.type);
  if (axis.constant) {
    ABSL_ASSIGN_OR_RETURN(node.attributes["axis"], axis.constant->ToInts());
    ABSL_RETURN_IF_ERROR(NormalizeAxis(node).status());
  }
  return input;
}

absl::StatusOr<TensorType> InferRandom(Inference node) {
  const DataType type = *DataTypeFromName(node.attributes.Text("to"));
  ABSL_ASSIGN_OR_RETURN(const Dims shape, ListedExtents(*node.inputs[0]));
  if (node.attributes.FloatList("seed").size() > 1)
    return InvalidArgument("expected at most one seed");
  return TensorType{type, shape};
}

absl::StatusOr<TensorType> InferRecurrence(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const DataType type,
                        CommonFloatType({node.attributes, node.inputs.first(5)}));
  const std::string& cell = node.attributes.Text("cell");
  const int64_t gates = cell == "LSTM" ? 4 : cell == "RNN" ? 1 : 3, states = cell == "LSTM" ? 2 : 1;
  const Dims &input = node.input(0).shape, &weights = node.input(1).shape;
  if (input.size() != 3 || weights.size() != 2 || weights[1] < 1)
    return InvalidArgument("expected shapes [T, N, G*H] and [G*H, H], got ", ToString(input),
                           " and ", ToString(weights));
  const int64_t batch = input[1], hidden = weights[1], wide = gates * hidden;
  const Dims expected[] = {{kOpen, batch, wide},    {wide, hidden}, {wide},
                           {states, batch, hidden}, {3, hidden},    {batch}};
  for (size_t i = 0; i < std::size(expected); ++i) {
    if (Compatible(node.input(i).shape, expected[i])) continue;
    return InvalidArgument("expected '", node.inputs[i]->name, "' to have shape ",
                           ToString(expected[i]), ", got ", ToString(node.input(i).shape));
  }
  if (node.input(5).data_type != DataType::kInt64)
    return InvalidArgument("expected int64 lengths, got ", node.input(5));
  return TensorType{type, {input[0] == kOpen ? kOpen : input[0] + states, batch, hidden}};
}

}  // namespace

void AddSequences(OperatorRegistry& registry) {
  registry.Add({.name = "Accumulate",
                .min_inputs = 2,
                .max_inputs = 2,
                .attributes = {{"mode", "ADD", {"ADD", "MUL"}},
                               {"axis", Dims{0}},
                               {"exclusive", Dims{0}},
                               {"reverse", Dims{0}}},
                .first_shape_input = 1,
                .infer = InferAccumulate});
  registry.Add({.name = "Random",
                .attributes = {{"distribution", "UNIFORM", {"UNIFORM", "NORMAL"}},
                               {"to", "float32", {"float32", "float64", "float16", "bfloat16"}},
                               {"seed", Floats()}},
                .first_shape_input = 0,
                .has_side_effects = true,
                .infer = InferRandom});
  const std::vector<std::string> activations = {"TANH", "SIGMOID", "RELU"};
  registry.Add({.name = "Recurrence",
                .min_inputs = 6,
                .max_inputs = 6,
                .attributes = {{"cell", "LSTM", {"LSTM", "GRU", "GRU_LINEAR_BEFORE_RESET", "RNN"}},
                               {"reverse", Dims{0}},
                               {"clip", Floats{0}},
                               {"gate_activation", "SIGMOID", activations},
                               {"activation", "TANH", activations},
                               {"output_activation", "TANH", activations}},
                .infer = InferRecurrence,
                .flops = [](NodeView node) {
                  return 2.0 * static_cast<double>(node.inputs[0]->type.elements()) *
                         static_cast<double>(node.output.shape[2]);
                }});
}

}  // namespace quern::ops
