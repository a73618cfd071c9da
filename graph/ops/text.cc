// Operators on strings, which only the host can read. A list of constant strings is two inputs: the
// int64 position at which each ends, and all their bytes as uint8.
#include "graph/ops/families.h"

namespace quern::ops {
namespace {

using TextResults = absl::StatusOr<std::vector<ValueType>>;

absl::Status ExpectType(const Value& value, DataType type) {
  if (value.form.is_plain() && value.type.data_type == type) return absl::OkStatus();
  return InvalidArgument("expected '", value.name, "' to be ", type, ", got ",
                         value.full_type().ToString());
}

// Checks input 0, and the list of strings after it if there is one.
absl::StatusOr<Dims> ShapeOfSubject(const Inference& node, DataType type) {
  ABSL_RETURN_IF_ERROR(ExpectType(*node.inputs[0], type));
  if (node.inputs.size() == 3) {
    ABSL_RETURN_IF_ERROR(ExpectType(*node.inputs[1], DataType::kInt64));
    ABSL_RETURN_IF_ERROR(ExpectType(*node.inputs[2], DataType::kUint8));
  }
  return node.input(0).shape;
}

template <DataType::Storage kFrom, DataType::Storage kTo>
TextResults InferOneForEach(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const Dims shape, ShapeOfSubject(node, kFrom));
  return std::vector{ValueType{{kTo, shape}}};
}

TextResults InferFormatNumbers(Inference node) {
  const DataType given = node.input(0).data_type;
  const bool is_whole = given == DataType::kInt64 || given == DataType::kUint64;
  ABSL_ASSIGN_OR_RETURN(const Dims shape,
                        ShapeOfSubject(node, is_whole ? given : DataType::kFloat64));
  return std::vector{ValueType{{DataType::kString, shape}}};
}

TextResults InferParseNumbers(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const Dims shape, ShapeOfSubject(node, DataType::kString));
  return std::vector{ValueType{{*DataTypeFromName(node.attributes.Text("to")), shape}}};
}

TextResults InferStringConcat(Inference node) {
  for (const Value* input : node.inputs)
    ABSL_RETURN_IF_ERROR(ExpectType(*input, DataType::kString));
  ABSL_ASSIGN_OR_RETURN(const Dims shape,
                        BroadcastShapes(node.input(0).shape, node.input(1).shape));
  return std::vector{ValueType{{DataType::kString, shape}}};
}

TextResults InferTokenizer(Inference node) {
  ABSL_ASSIGN_OR_RETURN(Dims shape, ShapeOfSubject(node, DataType::kString));
  shape.push_back(kOpen);
  return std::vector{ValueType{{DataType::kString, shape}}};
}

TextResults InferStringSplit(Inference node) {
  ABSL_ASSIGN_OR_RETURN(std::vector<ValueType> types, InferTokenizer(node));
  types.push_back({{DataType::kInt64, node.input(0).shape}});
  return types;
}

TextResults InferStringNormalizer(Inference node) {
  ABSL_ASSIGN_OR_RETURN(Dims shape, ShapeOfSubject(node, DataType::kString));
  if (shape.size() != 1 && !Compatible(shape, Dims{1, kOpen}))
    return InvalidArgument("expected a vector or one row of strings, got ", node.input(0));
  shape.back() = kOpen;
  return std::vector{ValueType{{DataType::kString, shape}}};
}

TextResults InferImageDecoder(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const Dims shape, ShapeOfSubject(node, DataType::kUint8));
  if (shape.size() != 1)
    return InvalidArgument("expected a vector with a file's bytes, got ", node.input(0));
  const int64_t channels = node.attributes.Text("pixel_format") == "GRAYSCALE" ? 1 : 3;
  return std::vector{ValueType{{DataType::kUint8, {kOpen, kOpen, channels}}}};
}

}  // namespace

void AddText(OperatorRegistry& registry) {
  using enum HostAction;
  constexpr auto kString = DataType::kString, kInt64 = DataType::kInt64;
  const auto add = [&](const char* name, HostAction action, int64_t inputs,
                       TextResults (*infer)(Inference),
                       std::vector<AttributeSchema> attributes = {}) {
    registry.Add({.name = name,
                  .min_inputs = inputs,
                  .max_inputs = inputs,
                  .attributes = std::move(attributes),
                  .host_action = action,
                  .infer_all = infer});
  };
  add("PickStrings", kPickStrings, 3, InferOneForEach<kInt64, kString>);
  add("FindString", kFindString, 3, InferOneForEach<kString, kInt64>);
  add("FormatNumbers", kFormatNumbers, 1, InferFormatNumbers);
  add("ParseNumbers", kParseNumbers, 1, InferParseNumbers,
      {{"to", "float64", {"float64", "int64", "uint64"}}});
  add("StringConcat", kStringConcat, 2, InferStringConcat);
  add("StringSplit", kStringSplit, 1, InferStringSplit,
      {{"delimiter", ""}, {"maxsplit", Dims{-1}}});
  add("StringNormalizer", kStringNormalizer, 3, InferStringNormalizer,
      {{"case_change_action", "NONE", {"NONE", "LOWER", "UPPER"}}, {"is_case_sensitive", Dims{0}}});
  add("RegexFullMatch", kRegexFullMatch, 1, InferOneForEach<kString, DataType::kBool>,
      {{"pattern", ""}});
  add("Tokenizer", kTokenizer, 3, InferTokenizer,
      {{"tokenexp", ""}, {"mark", Dims{0}}, {"mincharnum", Dims{1}}, {"pad_value", ""}});
  add("ImageDecoder", kImageDecoder, 1, InferImageDecoder,
      {{"pixel_format", "RGB", {"RGB", "BGR", "GRAYSCALE"}}});
}

}  // namespace quern::ops
