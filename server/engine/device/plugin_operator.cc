#include "server/engine/device/plugin_operator.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_split.h"
#include "server/engine/device/abi_problem.h"
#include "server/engine/device/health.h"

namespace quern {
namespace {

constexpr size_t kFrozenOperatorBytes = offsetof(QuernOperatorInfo, infer) + sizeof(void*);

template <typename List>
List ValuesOf(const QuernAttribute& attribute) {
  const auto* first = static_cast<const List::value_type*>(attribute.values);
  return List(first, first + attribute.count);
}

absl::StatusOr<AttributeSchema> ReadSchema(const QuernAttribute& attribute) {
  switch (attribute.type) {
    case QUERN_ATTRIBUTE_INTS:
      return AttributeSchema{attribute.name, ValuesOf<Dims>(attribute)};
    case QUERN_ATTRIBUTE_FLOATS:
      return AttributeSchema{attribute.name, ValuesOf<Floats>(attribute)};
    case QUERN_ATTRIBUTE_TEXT: {
      const std::vector<std::string> choices =
          absl::StrSplit(ValuesOf<std::string>(attribute), '|');
      return AttributeSchema{attribute.name, choices[0], choices};
    }
    default:
      return InvalidArgument("attribute '", attribute.name, "' has no known type");
  }
}

absl::StatusOr<TensorType> AskShapeRule(const QuernOperatorInfo& info, Inference node) {
  AbiList<QuernTensor> tensors;
  for (const Value* input : node.inputs) {
    tensors.items.push_back(
        ToAbi(input->type.data_type, input->type.shape, input->constant.has_value()));
  }
  AbiList<QuernAttribute> attributes = ToAbi(node.attributes);
  std::vector<uint32_t> indices(node.inputs.size() + 1);
  std::iota(indices.begin(), indices.end(), 0);
  const QuernOperator op{.struct_size = sizeof(op),
                         .name = info.name,
                         .version = info.version,
                         .attribute_count = attributes.items.size(),
                         .attributes = attributes.Seal(),
                         .input_count = node.inputs.size(),
                         .inputs = indices.data(),
                         .output_count = 1,
                         .outputs = &indices.back()};
  QuernOutputType output{.struct_size = sizeof(output)};
  ABSL_RETURN_IF_ERROR(Health(info.name).Invoke(info.infer, &op, tensors.Seal(), &output));

  const std::optional<DataType> type = DataTypeFromNumber(output.data_type);
  if (!type || output.rank > QUERN_MAX_RANK)
    return absl::InternalError("its plugin's shape rule gave no valid type or rank");
  const Dims shape(output.shape, output.shape + output.rank);
  const auto is_static = [](const Value* input) { return IsStatic(input->type.shape); };
  if (!IsStatic(shape) && std::ranges::all_of(node.inputs, is_static))
    return absl::InternalError("its plugin's shape rule left an extent open");
  return TensorType{*type, shape};
}

}  // namespace

absl::StatusOr<Operator> ReadPluginOperator(const QuernOperatorInfo& info) {
  if (info.struct_size < kFrozenOperatorBytes || info.name == nullptr || info.infer == nullptr)
    return InvalidArgument("an operator's declaration is incomplete");
  // Quern's own have no domain, so none that it gains can clash.
  if (std::string_view(info.name).find('.') == std::string_view::npos)
    return InvalidArgument("expected an operator named DOMAIN.TYPE, got '", info.name, "'");
  if (info.max_inputs >= Problem::kMaxOperands) {
    return InvalidArgument(info.name, ": expected fewer than ", Problem::kMaxOperands,
                           " inputs, got ", info.max_inputs);
  }
  Operator op{.name = info.name,
              .version = info.version,
              .min_inputs = static_cast<int64_t>(info.min_inputs),
              .max_inputs = static_cast<int64_t>(info.max_inputs),
              .is_from_plugin = true,
              .infer = [&info](Inference node) { return AskShapeRule(info, node); }};
  for (const QuernAttribute* attribute : std::span(info.attributes, info.attribute_count)) {
    ABSL_ASSIGN_OR_RETURN(op.attributes.emplace_back(), ReadSchema(*attribute),
                          _.SetPrepend() << info.name << ": ");
  }
  return op;
}

}  // namespace quern
