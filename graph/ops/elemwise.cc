#include <algorithm>

#include "graph/ops/families.h"

namespace quern::ops {
namespace {

struct Mode {
  std::string_view name;
  size_t inputs;
  size_t parameters = 0;
};

constexpr Mode kModes[] = {
    {"RELU", 1}, {"CLAMP", 1, 2}, {"SIGMOID", 1}, {"H_SWISH", 1}, {"ADD", 2},           {"SUB", 2},
    {"MUL", 2},  {"TRUE_DIV", 2}, {"MAX", 2},     {"MIN", 2},     {"FUSE_MUL_ADD3", 3},
};

absl::StatusOr<TensorType> InferElemwise(Inference node) {
  const Mode& mode = *std::ranges::find(kModes, node.attributes.Text("mode"), &Mode::name);
  const size_t parameters = node.attributes.FloatList("parameters").size();
  if (node.inputs.size() != mode.inputs || parameters != mode.parameters) {
    return InvalidArgument(mode.name, " takes ", mode.inputs, " inputs and ", mode.parameters,
                           " parameters, got ", node.inputs.size(), " and ", parameters);
  }
  TensorType output;
  ABSL_ASSIGN_OR_RETURN(output.data_type, CommonFloatType(node));
  for (const Value* input : node.inputs) {
    ABSL_ASSIGN_OR_RETURN(output.shape, BroadcastShapes(output.shape, input->type.shape));
  }
  return output;
}

}  // namespace

void AddElemwise(OperatorRegistry& registry) {
  std::vector<std::string> modes;
  for (const Mode& mode : kModes) modes.emplace_back(mode.name);
  registry.Add({
      .name = "Elemwise",
      .max_inputs = 3,
      .attributes = {{"mode", "ADD", modes}, {"parameters", Floats()}},
      .infer = InferElemwise,
      .preferred_order = PreferredOrder::kShared,
      .is_elementwise = true,
  });
}

}  // namespace quern::ops
