#include "server/models/servable/ports.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "graph/ir/packed_strings.h"

namespace quern {
namespace {

constexpr std::pair<DataType::Storage, std::string_view> kProtocolNames[] = {
    {DataType::kFloat32, "FP32"},  {DataType::kFloat64, "FP64"},  {DataType::kFloat16, "FP16"},
    {DataType::kBfloat16, "BF16"}, {DataType::kInt8, "INT8"},     {DataType::kInt16, "INT16"},
    {DataType::kInt32, "INT32"},   {DataType::kInt64, "INT64"},   {DataType::kUint8, "UINT8"},
    {DataType::kUint16, "UINT16"}, {DataType::kUint32, "UINT32"}, {DataType::kUint64, "UINT64"},
    {DataType::kBool, "BOOL"},     {DataType::kString, "BYTES"},
};

// `to`, with the extents that `shape` has where `from` is open.
Dims CarryOpenExtents(const Dims& shape, const Dims& from, Dims to) {
  auto target = to.begin();
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != kOpen) continue;
    target = std::find(target, to.end(), kOpen);
    *target++ = shape[axis];
  }
  return to;
}

}  // namespace

absl::StatusOr<DataType> ParseConfiguredType(inference::DataType type) {
  if (type == inference::TYPE_STRING) return DataType::kString;
  return ParseProtocolName(absl::StripPrefix(DataType_Name(type), "TYPE_"));
}

std::string_view ProtocolName(DataType type) {
  return std::ranges::find(kProtocolNames, type.storage(),
                           [](const auto& entry) { return entry.first; })
      ->second;
}

absl::StatusOr<DataType> ParseProtocolName(std::string_view name) {
  for (const auto& [type, known] : kProtocolNames) {
    if (known == name) return type;
  }
  return InvalidArgument("expected a datatype such as FP32, got '", name, "'");
}

absl::StatusOr<Dims> Port::Admit(TensorType given, std::string_view data) const {
  if (given.data_type != type.data_type)
    return InvalidArgument("expected type ", type.data_type, ", got ", given.data_type);
  // Triton has no scalars, so its clients send one element instead, or one for each sample.
  const size_t scalar_rank = has_batch_axis ? 1 : 0;
  if (!has_any_rank && type.shape.size() == scalar_rank && given.shape.size() == scalar_rank + 1 &&
      given.shape.back() == 1) {
    given.shape.pop_back();
  }
  const bool fits =
      has_any_rank ? given.shape.size() >= scalar_rank : Compatible(given.shape, type.shape);
  if (!IsStatic(given.shape) || !fits)
    return InvalidArgument("expected shape ", ToString(type.shape), ", got ",
                           ToString(given.shape));
  ABSL_RETURN_IF_ERROR(CheckShape(given.shape));
  ABSL_RETURN_IF_ERROR(CheckPacked(given, data));
  return graph_shape ? CarryOpenExtents(given.shape, type.shape, *graph_shape) : given.shape;
}

absl::StatusOr<Dims> Port::Present(const Dims& computed) const {
  if (!graph_shape) return computed;
  if (Compatible(computed, *graph_shape))
    return CarryOpenExtents(computed, *graph_shape, type.shape);
  // Python models often give the shape that clients are to see.
  if (Compatible(computed, type.shape)) return computed;
  return InvalidArgument("output '", name, "' is ", ToString(computed),
                         ", but the configuration reshapes ", ToString(*graph_shape));
}

absl::StatusOr<Program::Inputs> Ports::Admit(std::span<const NamedInput> given,
                                             Sender sender) const {
  Program::Inputs admitted{Signature(inputs.size()), std::vector<const void*>(inputs.size())};
  for (const NamedInput& input : given) {
    ABSL_ASSIGN_OR_RETURN(const size_t index, FindPort(inputs, input.name, "input"));
    if (!inputs[index].is_shown() && sender == Sender::kClient)
      return InvalidArgument("input '", input.name,
                             "' cannot be sent, since the daemon supplies it for each sequence");
    if (admitted.data[index] != nullptr)
      return InvalidArgument("input '", input.name, "' is given twice");
    ABSL_ASSIGN_OR_RETURN(admitted.signature[index], inputs[index].Admit(input.type, input.data),
                          _.SetPrepend() << "input '" << input.name << "': ");
    admitted.data[index] = input.data.empty() ? "" : input.data.data();
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (admitted.data[i] == nullptr && !inputs[i].is_optional && inputs[i].is_shown())
      return InvalidArgument("input '", inputs[i].name, "' is missing; expected ", inputs[i].type);
  }
  return admitted;
}

absl::StatusOr<size_t> FindPort(std::span<const Port> ports, std::string_view name,
                                std::string_view role) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return found - ports.begin();
  std::vector<std::string> names;
  for (const Port& port : ports) {
    if (port.is_shown()) names.push_back(absl::StrCat("'", port.name, "'"));
  }
  return InvalidArgument("unknown ", role, " '", name, "'; the model's ", role, "s are ",
                         absl::StrJoin(names, ", "));
}

}  // namespace quern
