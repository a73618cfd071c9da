// Element-wise operators, reductions, matrix products and effects.
#include <bit>
#include <cmath>
#include <cstring>

#include "absl/strings/strip.h"
#include "graph/mge/layouts.h"
#include "graph/mge/lowerings.h"
#include "graph/mge/operator_names.h"

namespace quern::mge {
namespace {

using OperandList = const std::vector<Expression>&;

Expression Clamped(Expression x, double low, double high) {
  return x.Emit("Elemwise", {}, {{"mode", "CLAMP"}, {"parameters", Floats{low, high}}});
}

Expression SoftPlus(Expression x) { return x.Apply("LOG_SUM_EXP", {x.Scalar(0)}); }

struct Formula {
  std::string_view mode;
  size_t arity;
  Expression (*write)(OperandList x);
};

// The modes that Quern lacks, or that fuse with their neighbours better in parts.
constexpr Formula kFormulas[] = {
    {"FUSE_MUL_ADD3", 3, [](OperandList x) { return x[0] * x[1] + x[2]; }},
    {"FUSE_MUL_ADD4", 4, [](OperandList x) { return x[0] * x[1] + x[2] * x[3]; }},
    {"COND_LT_MOV", 3, [](OperandList x) { return Less(x[0], x[1]).Select(x[2], x[2].Scalar(0)); }},
    {"PRELU", 2, [](OperandList x) { return Less(0, x[0]).Select(x[0], x[0] * x[1]); }},
    {"CLIP", 3, [](OperandList x) { return Min(Max(x[0], x[1]), x[2]); }},
    {"RELU6", 1,
     [](OperandList x) {
       return IsFloat(x[0].data_type()) ? Clamped(x[0], 0, 6) : Min(Max(x[0], 0), 6);
     }},
    {"HSIGMOID", 1, [](OperandList x) { return Clamped(x[0] + 3, 0, 6) / 6; }},
    {"SOFTPLUS", 1, [](OperandList x) { return SoftPlus(x[0]); }},
    {"LOGSIGMOID", 1, [](OperandList x) { return -SoftPlus(-x[0]); }},
    {"SQUARE", 1, [](OperandList x) { return x[0] * x[0]; }},
    {"SIGN", 1,
     [](OperandList x) {
       return Less(0, x[0]).To(x[0].data_type()) - Less(x[0], 0).To(x[0].data_type());
     }},
};

Expression ApplyFormula(MgeNode& node, const Formula& formula, OperandList operands) {
  if (operands.size() == formula.arity) return formula.write(operands);
  return node.Refuse(
      InvalidArgument(formula.mode, " takes ", formula.arity, " inputs, got ", operands.size()));
}

Expression ApplyMode(MgeNode& node, std::string mode, OperandList operands) {
  if (const auto* formula = std::ranges::find(kFormulas, mode, &Formula::mode);
      formula != std::end(kFormulas)) {
    return ApplyFormula(node, *formula, operands);
  }
  if (std::string_view after = mode; absl::ConsumePrefix(&after, "FUSE_ADD_"))
    return ApplyMode(node, "ADD", operands).Apply(std::string(after));
  const DataType type = operands[0].data_type();
  if (mode == "FLOOR_DIV" && IsFloat(type) && operands.size() == 2) {
    return (operands[0].To(DataType::kFloat32) / operands[1].To(DataType::kFloat32))
        .Apply("FLOOR")
        .To(type);
  }
  constexpr uint32_t kFirstReleaseToFloor = 101200;
  if (mode == "MOD" && !IsFloat(type) && node.release() >= kFirstReleaseToFloor) mode = "FLOOR_MOD";
  // Comparisons give the type of their operands.
  return operands[0].Apply(mode, {operands.begin() + 1, operands.end()}).To(type);
}

Expression Elemwise(MgeNode& node, const format::Elemwise& parameters) {
  // The gaps are gradients, which serve only training.
  // clang-format off
  const std::string mode = node.Choose("mode", parameters.mode(), {
      /*0*/ "RELU", "ABS", "ACOS", "ASIN", "CEIL", "COS", "EXP", "EXPM1", "FLOOR", "LOG",
      /*10*/ "LOG1P", "NEGATE", "SIGMOID", "SIN", "TANH", "", "ADD", "FLOOR_DIV", "MAX", "MIN",
      /*20*/ "MOD", "MUL", "POW", "", "SUB", "SWITCH_GT0", "", "TRUE_DIV", "LOG_SUM_EXP", "LT",
      /*30*/ "LEQ", "EQ", "SHL", "SHR", "COND_LEQ_MOV", "FUSE_MUL_ADD3", "FUSE_MUL_ADD4",
             "FUSE_ADD_RELU", "FUSE_ADD_SIGMOID", "FUSE_ADD_TANH",
      /*40*/ "FAST_TANH", "", "ROUND", "RMULH", "ATAN2", "ERF", "ERFINV", "ERFC", "ERFCINV",
             "H_SWISH",
      /*50*/ "", "FUSE_ADD_H_SWISH", "NOT", "AND", "OR", "XOR", "SILU", "", "GELU", "",
      /*60*/ "COND_LT_MOV", "", "", "", "SINH", "COSH", "ASINH", "ACOSH", "ATANH", "TAN",
      /*70*/ "", "", "", "PRELU", "CLIP", "", "SOFTPLUS", "", "RELU6", "",
      /*80*/ "HSIGMOID", "", "LOGSIGMOID", "SQRT", "SQUARE", "SIGN"});
  // clang-format on
  return BetweenLayers(node, [&](OperandList operands) { return ApplyMode(node, mode, operands); });
}

// The modes of ElemwiseMultiType that give bool, from number 58 on.
constexpr uint32_t kFirstPredicate = 58;
constexpr Formula kPredicates[] = {
    {"EQ", 2, [](OperandList x) { return Equal(x[0], x[1]); }},
    {"NEQ", 2, [](OperandList x) { return Equal(x[0], x[1]).Apply("NOT"); }},
    {"LT", 2, [](OperandList x) { return Less(x[0], x[1]); }},
    {"LEQ", 2, [](OperandList x) { return AtMost(x[0], x[1]); }},
    {"ISNAN", 1, [](OperandList x) { return Equal(x[0], x[0]).Apply("NOT"); }},
    {"ISINF", 1, [](OperandList x) { return Equal(x[0].Apply("ABS"), INFINITY); }},
};

Expression ElemwiseMultiType(MgeNode& node, const format::ElemwiseMultiType& parameters) {
  constexpr uint32_t kHardSwish = 51, kAddAndHardSwish = 52;
  const uint32_t number = parameters.mode();
  if (number >= kFirstPredicate && number < kFirstPredicate + std::size(kPredicates))
    return ApplyFormula(node, kPredicates[number - kFirstPredicate], node.Inputs());
  // clang-format off
  const std::string mode =
      number == kHardSwish ? "H_SWISH" : number == kAddAndHardSwish ? "FUSE_ADD_H_SWISH"
      : node.Choose("mode", number, {
          /*0*/ "", "", "", "", "", "", "ADD", "FUSE_ADD_RELU", "MUL", "MIN",
          /*10*/ "MAX", "SUB", "TRUE_DIV", "FUSE_ADD_SIGMOID", "FUSE_ADD_TANH", "RELU", "ABS",
                 "SIGMOID", "EXP", "TANH",
          /*20*/ "FUSE_MUL_ADD3", "FAST_TANH", "NEGATE"});
  // clang-format on
  if (!node.operation().output_type) return node.Refuse(InvalidArgument("it has no output type"));
  return BetweenLayers(node, [&](std::vector<Expression> operands) {
    for (Expression& operand : operands) operand = Dequantized(operand);
    return node.AsOutputType(ApplyMode(node, mode, operands));
  });
}

Expression PowC(MgeNode& node, const format::PowC& parameters) {
  return node.Input(0).Emit("PowC", {}, {{"exponent", Floats{parameters.exponent()}}});
}

Expression TypeCvt(MgeNode& node, const format::DType& parameters) {
  const absl::StatusOr<DataType> type = ReadType(&parameters);
  if (!type.ok()) return node.Refuse(type.status());
  return BetweenLayers(node, [&](OperandList x) { return Converted(x[0], *type); });
}

Expression Reduce(MgeNode& node, const format::Reduce& parameters) {
  const std::string mode =
      node.Choose("mode", parameters.mode(), {"SUM", "SUM_SQR", "PRODUCT", "MIN", "MAX", "MEAN"});
  const Expression x = node.Input(0);
  // A product of extents must stay shape arithmetic, which needs no kernel.
  const int64_t length = x.KnownExtent(0);
  const bool is_shape =
      x.rank() == 1 && length > 0 && length <= kMaxRank && x.data_type() == DataType::kInt32;
  if (mode == "PRODUCT" && is_shape && parameters.result() == 0 &&
      (node.input_count() > 1 ? node.Input(1).KnownValue() == 1 : parameters.axis() == 0)) {
    Expression product = x.Part(0, 0, 1);
    for (int64_t i = 1; i < length; ++i) product = product * x.Part(0, i, i + 1);
    return product;
  }
  Attributes attributes = {{"mode", mode},
                           {"result", node.Choose("result type", parameters.result(),
                                                  {"DEFAULT", "FLOAT16", "FLOAT32", "FLOAT16"})}};
  std::vector<ValueId> target;
  if (node.input_count() > 1) {
    target.push_back(node.InputAsList(1));
  } else {
    attributes["axes"] = Dims{parameters.axis()};
  }
  const auto reduce = [&](Expression values) { return values.Emit("Reduce", target, attributes); };
  return mode == "MEAN" ? OnStoredValues(x, reduce) : reduce(x);
}

Expression BestIndex(MgeNode& node, int64_t axis, const char* order) {
  const Expression x = node.Input(0);
  return x.Emit("TopIndices", {x.List({1})}, {{"axis", Dims{axis}}, {"order", order}})
      .To(DataType::kInt32);
}

Expression Argmax(MgeNode& node, const format::Axis& parameters) {
  return BestIndex(node, parameters.axis(), "LARGEST");
}

Expression Argmin(MgeNode& node, const format::Axis& parameters) {
  return BestIndex(node, parameters.axis(), "SMALLEST");
}

Expression MatrixMul(MgeNode& node, const format::MatrixMul& parameters) {
  node.Choose("format", parameters.format(), {"DEFAULT"});
  const auto operand = [&](size_t index, bool is_transposed) {
    const Expression x = node.Input(index);
    return is_transposed ? x.MoveAxis(x.rank() - 1, x.rank() - 2) : x;
  };
  const Expression left = operand(0, parameters.transpose_a());
  return node.AsOutputType(left.Emit("MatMul", {operand(1, parameters.transpose_b())}));
}

Expression Softmax(MgeNode& node, const format::Softmax& parameters) {
  return node.Input(0).Emit("Softmax", {}, {{"axis", Dims{parameters.axis()}}});
}

// The inputs are the first number, the last, and how many there are.
Expression Linspace(MgeNode& node, const format::Linspace& parameters) {
  const auto number = [&](size_t index) { return node.Input(index).To(DataType::kFloat64); };
  const Expression first = number(0), last = number(1), count = number(2);
  const Expression step = (last - first) / Max(count - (parameters.includes_end() ? 1 : 0), 1);
  const Expression places = node.Input(2).AsCount().Iota().To(DataType::kFloat64);
  return Converted(first + places * step, DataType::kFloat32);
}

Expression AddUpdate(MgeNode& node, const format::AddUpdate& parameters) {
  Attributes attributes;
  for (const auto& [name, scalar] : {std::pair("alpha", parameters.alpha()),
                                     {"beta", parameters.beta()},
                                     {"bias", parameters.bias()}}) {
    if (scalar == nullptr) continue;
    const DataType type = TypeOfKind(scalar->kind()).value_or(DataType::kString);
    if (type != DataType::kFloat32 && type != DataType::kInt32)
      return node.Refuse(Unimplemented("expected ", name, " to be float32 or int32"));
    uint32_t bits = 0;
    std::memcpy(&bits, scalar->bytes()->data(), sizeof(bits));
    attributes[name] = Floats{IsFloat(type) ? double{std::bit_cast<float>(bits)}
                                            : static_cast<double>(std::bit_cast<int32_t>(bits))};
  }
  return node.Input(0).Emit("AddUpdate", {node.Input(1)}, attributes);
}

Results CondTake(MgeNode& node, const format::CondTake& parameters) {
  return node.EmitAll(
      "CondTake", {node.Input(0), node.Input(1)},
      {{"mode", node.Choose("mode", parameters.mode(), {"EQ", "NEQ", "LT", "LEQ", "GT", "GEQ"})},
       {"value", Floats{parameters.value()}},
       {"tolerance", Floats{parameters.tolerance()}}});
}

// A third input is their error, which Quern's operator works out by itself.
Expression AssertEqual(MgeNode& node, const format::AssertEqual& parameters) {
  return node.Input(0).Emit("AssertEqual", {node.Input(1)},
                            {{"tolerance", Floats{parameters.tolerance()}}});
}

}  // namespace

void AddArithmetic(LoweringTable& table) {
  table["Elemwise"] = {WithParameters(Elemwise)};
  table["ElemwiseMultiType"] = {WithParameters(ElemwiseMultiType)};
  table["PowC"] = {WithParameters(PowC)};
  table["TypeCvtV2"] = {WithParameters(TypeCvt)};
  table["ReduceV2"] = {WithParameters(Reduce)};
  table["Argmax"] = {WithParameters(Argmax)};
  table["Argmin"] = {WithParameters(Argmin)};
  table["MatrixMulV2"] = table["BatchedMatrixMulV2"] = {WithParameters(MatrixMul)};
  table["Softmax"] = {WithParameters(Softmax)};
  table["Linspace"] = {WithParameters(Linspace)};
  table[std::string(kUpdateOperator)] = {WithParameters(AddUpdate)};
  table["CondTake"] = {WithParameters(CondTake), FixedCount<2>};
  table["AssertEqual"] = {WithParameters(AssertEqual)};
}

}  // namespace quern::mge
