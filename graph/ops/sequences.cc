// Operators whose elements follow from the ones before.
#include "graph/ir/expression.h"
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

absl::StatusOr<std::vector<ValueType>> InferRecurrentSteps(Inference node) {
  const std::string& cell = node.attributes.Text("cell");
  const bool is_lstm = cell == "LSTM";
  if (const size_t count = is_lstm ? 7 : 5; node.inputs.size() != count)
    return InvalidArgument("expected ", count, " inputs for ", cell, ", got ", node.inputs.size());
  if (node.input(3).data_type != DataType::kInt64)
    return InvalidArgument("expected int64 lengths, got ", node.input(3));
  std::vector<const Value*> reals(node.inputs.begin(), node.inputs.end());
  reals.erase(reals.begin() + 3);
  ABSL_ASSIGN_OR_RETURN(const DataType type, CommonFloatType({node.attributes, reals}));
  const Dims &input = node.input(0).shape, &weights = node.input(1).shape;
  if (input.size() != 3 || weights.size() != 2 || weights[1] < 1)
    return InvalidArgument("expected shapes [T, N, G*H] and [G*H, H], got ", ToString(input),
                           " and ", ToString(weights));
  const int64_t gates = is_lstm ? 4 : cell == "RNN" ? 1 : 3;
  const int64_t batch = input[1], hidden = weights[1], wide = gates * hidden;
  const Dims expected[] = {{kOpen, batch, wide}, {wide, hidden},  {wide},     {batch},
                           {batch, hidden},      {batch, hidden}, {3, hidden}};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (Compatible(node.input(i).shape, expected[i])) continue;
    return InvalidArgument("expected '", node.inputs[i]->name, "' to have shape ",
                           ToString(expected[i]), ", got ", ToString(node.input(i).shape));
  }
  std::vector types(is_lstm ? 3 : 2, ValueType{{type, {batch, hidden}}});
  types[0].tensor.shape = {input[0], batch, hidden};
  return types;
}

// Stored graphs have this form, in which the states are packed into one input and into the output.
std::vector<ValueId> ExpandRecurrence(NodeEmitter& emitter, const std::vector<ValueId>& given,
                                      const Attributes& attributes) {
  const bool is_lstm = attributes.Text("cell") == "LSTM";
  const Expression packed(emitter, given[3]);
  // The reshape refuses any other number of states.
  const Expression states = packed.Reshape({packed.ShapeWith(0, packed.List({is_lstm ? 2 : 1}))});
  std::vector<ValueId> inputs = {given[0], given[1], given[2], given[5],
                                 states.Part(0, 0, 1).Squeeze({0})};
  if (is_lstm) inputs.insert(inputs.end(), {states.Part(0, 1, 2).Squeeze({0}), given[4]});
  std::vector<Expression> parts;
  for (ValueId output : emitter.EmitAll("RecurrentSteps", inputs, attributes)) {
    const Expression part(emitter, output);
    parts.push_back(parts.empty() ? part : part.Unsqueeze({0}));
  }
  return {Concatenate(parts)};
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
  const std::vector<AttributeSchema> settings = {
      {"cell", "LSTM", {"LSTM", "GRU", "GRU_LINEAR_BEFORE_RESET", "RNN"}},
      {"reverse", Dims{0}},
      {"clip", Floats{0}},
      {"gate_activation", "SIGMOID", activations},
      {"activation", "TANH", activations},
      {"output_activation", "TANH", activations}};
  registry.Add({.name = "Recurrence",
                .min_inputs = 6,
                .max_inputs = 6,
                .attributes = settings,
                .expand = ExpandRecurrence});
  registry.Add({.name = "RecurrentSteps",
                .min_inputs = 5,
                .max_inputs = 7,
                .attributes = settings,
                .infer_all = InferRecurrentSteps,
                .flops = [](NodeView node) {
                  return 2.0 * static_cast<double>(node.inputs[0]->type.elements()) *
                         static_cast<double>(node.output.shape[2]);
                }});
}

}  // namespace quern::ops
