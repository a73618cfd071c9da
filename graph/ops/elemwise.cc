#include <algorithm>
#include <cmath>

#include "graph/ops/families.h"
#include "graph/ops/shape_arithmetic.h"

namespace quern::ops {
namespace {

enum Types {
  kFloats = 1,
  kIntegers = 2,
  kBools = 4,
  kQuantized = 8,
  kNumbers = kFloats | kIntegers
};

struct Mode {
  std::string_view name;
  size_t inputs;
  int types = kFloats;
  bool compares = false;
  size_t parameters = 0;
};

constexpr Mode kModes[] = {
    {"RELU", 1, kNumbers | kQuantized},
    {"NEGATE", 1, kNumbers | kQuantized},
    {"ABS", 1, kNumbers},
    {.name = "CLAMP", .inputs = 1, .parameters = 2},
    {"ACOS", 1},
    {"ACOSH", 1},
    {"ASIN", 1},
    {"ASINH", 1},
    {"ATANH", 1},
    {"CEIL", 1},
    {"COS", 1},
    {"COSH", 1},
    {"ERF", 1},
    {"ERFC", 1},
    {"ERFCINV", 1},
    {"ERFINV", 1},
    {"EXP", 1},
    {"EXPM1", 1},
    {"FAST_TANH", 1},
    {"FLOOR", 1},
    {"GELU", 1},
    {"H_SWISH", 1},
    {"LOG", 1},
    {"LOG1P", 1},
    {"ROUND", 1},
    {"ROUND_EVEN", 1},
    {"SIGMOID", 1},
    {"SILU", 1},
    {"SIN", 1},
    {"SINH", 1},
    {"SQRT", 1},
    {"TAN", 1},
    {"TANH", 1},
    {"NOT", 1, kBools},
    {"ADD", 2, kNumbers | kQuantized},
    {"SUB", 2, kNumbers | kQuantized},
    {"MAX", 2, kNumbers | kQuantized},
    {"MIN", 2, kNumbers | kQuantized},
    {"MUL", 2, kNumbers},
    {"FLOOR_DIV", 2, kNumbers},
    {"TRUNC_DIV", 2, kNumbers},
    {"MOD", 2, kNumbers},
    {"FLOOR_MOD", 2, kNumbers},
    {"POW", 2, kNumbers},
    {"SWITCH_GT0", 2, kNumbers},
    {"FUSE_ADD_RELU", 2, kNumbers},
    {"LT", 2, kNumbers | kBools, true},
    {"LEQ", 2, kNumbers | kBools, true},
    {"EQ", 2, kNumbers | kBools, true},
    {"TRUE_DIV", 2},
    {"ATAN2", 2},
    {"LOG_SUM_EXP", 2},
    {"FUSE_ADD_SIGMOID", 2},
    {"FUSE_ADD_TANH", 2},
    {"FUSE_ADD_H_SWISH", 2},
    {"SHL", 2, kIntegers},
    {"SHR", 2, kIntegers},
    {"RMULH", 2, kIntegers},
    {"AND", 2, kIntegers | kBools},
    {"OR", 2, kIntegers | kBools},
    {"XOR", 2, kIntegers | kBools},
    {"COND_LEQ_MOV", 3, kNumbers},
    {"FUSE_MUL_ADD3", 3, kNumbers},
    {"FUSE_MUL_ADD4", 4, kNumbers},
};

Types FamilyOf(DataType type) {
  return IsFloat(type)      ? kFloats
         : IsInteger(type)  ? kIntegers
         : type.quantized() ? kQuantized
                            : kBools;
}

absl::StatusOr<TensorType> InferElemwise(Inference node) {
  const Mode& mode = *std::ranges::find(kModes, node.attributes.Text("mode"), &Mode::name);
  const size_t parameters = node.attributes.FloatList("parameters").size();
  if (node.inputs.size() != mode.inputs || parameters != mode.parameters) {
    return InvalidArgument(mode.name, " takes ", mode.inputs, " inputs and ", mode.parameters,
                           " parameters, got ", node.inputs.size(), " and ", parameters);
  }
  ABSL_ASSIGN_OR_RETURN(const DataType type, CommonDataType(node));
  if ((mode.types & FamilyOf(type)) == 0)
    return InvalidArgument(mode.name, " does not take ", type);
  TensorType output{mode.compares ? DataType::kBool : type};
  for (const Value* input : node.inputs) {
    ABSL_ASSIGN_OR_RETURN(output.shape, BroadcastShapes(output.shape, input->type.shape));
  }
  return output;
}

// Those that join and activate layers. Others, such as EXP, soon leave the type's range.
Float16Use ElemwiseFloat16Use(const Attributes& attributes) {
  static constexpr std::string_view kTolerant[] = {
      "ADD",  "CLAMP",   "GELU", "H_SWISH", "MAX",  "MIN",          "MUL",
      "RELU", "SIGMOID", "SILU", "SUB",     "TANH", "FUSE_MUL_ADD3"};
  return std::ranges::count(kTolerant, attributes.Text("mode")) != 0 ? Float16Use::kIfAnInputDoes
                                                                     : Float16Use::kNever;
}

absl::StatusOr<TensorType> InferPowC(Inference node) {
  ABSL_RETURN_IF_ERROR(CommonFloatType(node).status());
  // A nearly whole exponent is whole, so that it takes negative bases.
  const auto exponent = static_cast<float>(node.attributes.Float("exponent"));
  const bool whole =
      std::abs(exponent - std::round(exponent)) <= std::numeric_limits<float>::epsilon();
  node.attributes["exponent"] = Floats{whole ? std::round(exponent) : exponent};
  return node.input(0);
}

}  // namespace

void AddElemwise(OperatorRegistry& registry) {
  std::vector<std::string> modes;
  for (const Mode& mode : kModes) modes.emplace_back(mode.name);
  registry.Add({
      .name = "Elemwise",
      .max_inputs = 4,
      .attributes = {{"mode", "ADD", modes}, {"parameters", Floats()}},
      .label_attribute = "mode",
      .infer = InferElemwise,
      .evaluate = EvaluateElemwise,
      .preferred_order = PreferredOrder::kShared,
      .takes_epilogue = true,
      .is_elementwise = true,
      .float16_use = ElemwiseFloat16Use,
  });
  registry.Add({
      .name = "PowC",
      .attributes = {{"exponent", Floats{1}}},
      .infer = InferPowC,
      .preferred_order = PreferredOrder::kShared,
      .takes_epilogue = true,
      .is_elementwise = true,
  });
}

}  // namespace quern::ops
