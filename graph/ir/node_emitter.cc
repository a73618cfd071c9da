#include "graph/ir/node_emitter.h"

#include <cmath>
#include <utility>

namespace quern {

std::vector<ValueId> NodeEmitter::EmitAll(std::string_view op, std::vector<ValueId> inputs,
                                          Attributes attributes) {
  if (!status_.ok()) return {Fail(status_)};
  absl::StatusOr<std::vector<ValueId>> outputs =
      builder_.AddNode(name_, op, std::move(inputs), std::move(attributes));
  return outputs.ok() ? *std::move(outputs) : std::vector{Fail(outputs.status())};
}

ValueId NodeEmitter::Convert(ValueId input, DataType type) {
  if (Type(input).data_type == type) return input;
  return Emit("TypeCvt", {input},
              {{"to", DataType(type.storage()).ToString()},
               {"scale", Floats{type.scale()}},
               {"zero_point", Dims{type.zero_point()}}});
}

ValueId NodeEmitter::ConvertLoosely(ValueId input, DataType type) {
  const ValueId output = Convert(input, type);
  if (output != input && status_.ok()) builder_.AllowSkippedRounding();
  return output;
}

ValueId NodeEmitter::EmitScalar(double value, DataType type) {
  if ((IsInteger(type) || type == DataType::kBool) && std::abs(value) < 0x1p63) {
    const auto whole = static_cast<int64_t>(value);
    if (Holds(type, whole)) return EmitConstant(*Tensor::FromInts({type, {}}, {&whole, 1}));
  }
  const DataType written = type == DataType::kFloat32 ? type : DataType::kFloat64;
  return ConvertLoosely(EmitConstant(*Tensor::FromDoubles({written, {}}, {&value, 1})), type);
}

ValueId NodeEmitter::EmitVariable(const std::string& name, Tensor initial) {
  const absl::StatusOr<ValueId> variable = builder_.AddVariable(name, std::move(initial));
  return variable.ok() ? *variable : Fail(variable.status());
}

ValueId NodeEmitter::Fail(const absl::Status& status) {
  status_.Update(status);
  return EmitInts({});
}

}  // namespace quern
