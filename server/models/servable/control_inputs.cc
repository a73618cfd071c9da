#include "server/models/servable/control_inputs.h"

#include "graph/ir/packed_strings.h"
#include "server/models/servable/tensor_files.h"

namespace quern {
namespace {

using Control = inference::ModelSequenceBatching::Control;

template <typename T>
std::string BytesOfElement(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

absl::Status ReadControlValues(const Control& given, ControlInput& control) {
  DataType& type = control.type.data_type;
  if (given.kind() == Control::CONTROL_SEQUENCE_CORRID) {
    ABSL_ASSIGN_OR_RETURN(type, ParseConfiguredType(given.data_type()));
    if (type == DataType::kString || (IsInteger(type) && ElementBytes(type) >= 4))
      return absl::OkStatus();
    return InvalidArgument("expected an id of 32 or 64 bits, or a string, got ", type);
  }
  const auto read = [&](const auto& values, DataType own) {
    if (values.size() != 2) return;
    type = own;
    control.off = BytesOfElement(values[0]);
    control.on = BytesOfElement(values[1]);
  };
  read(given.int32_false_true(), DataType::kInt32);
  read(given.fp32_false_true(), DataType::kFloat32);
  read(given.bool_false_true(), DataType::kBool);
  const int count =
      given.int32_false_true_size() + given.fp32_false_true_size() + given.bool_false_true_size();
  if (count == 2 && !control.on.empty()) return absl::OkStatus();
  return InvalidArgument(
      "expected two values in one of int32_false_true, fp32_false_true and bool_false_true");
}

}  // namespace

absl::StatusOr<ControlInput> ControlInput::Create(const Given& given, bool is_batched,
                                                  bool adds_port, Ports& ports) {
  if (given.control_size() != 1 || !Control::Kind_IsValid(given.control(0).kind()))
    return InvalidArgument("expected one control of a known kind, got ", given.control_size());
  ControlInput control{.kind = given.control(0).kind(),
                       .type = {.shape = Dims(is_batched ? 2 : 1, 1)}};
  ABSL_RETURN_IF_ERROR(ReadControlValues(given.control(0), control));
  if (adds_port && !FindPort(ports.inputs, given.name(), "input").ok())
    ports.inputs.push_back(
        {.name = given.name(), .type = control.type, .has_batch_axis = is_batched});
  ABSL_ASSIGN_OR_RETURN(control.input, FindPort(ports.inputs, given.name(), "input"));
  Port& port = ports.inputs[control.input];
  if (!port.is_shown()) return InvalidArgument("that input is a state or a control already");
  const Dims& taken = port.graph_shape ? *port.graph_shape : port.type.shape;
  if (!port.has_any_rank) control.type.shape.assign(taken.size(), 1);
  if (port.type.data_type != control.type.data_type ||
      (!port.has_any_rank && !Compatible(control.type.shape, taken)))
    return InvalidArgument("it is ", control.type, ", but the graph takes ", port.type);
  port.visibility = Port::Visibility::kHidden;
  return control;
}

absl::StatusOr<std::string> ControlInput::ValueFor(const SequenceStep& step) const {
  if (kind == Control::CONTROL_SEQUENCE_START) return step.starts ? on : off;
  if (kind == Control::CONTROL_SEQUENCE_END) return step.ends ? on : off;
  // No batch has an idle row.
  if (kind == Control::CONTROL_SEQUENCE_READY) return on;
  if (!step.has_id()) return PackedZeros(type);
  const std::string* text = std::get_if<std::string>(&step.id);
  if ((text != nullptr) != (type.data_type == DataType::kString))
    return InvalidArgument("the model takes its sequence_id as ",
                           text != nullptr ? "a number" : "a string");
  if (text == nullptr)
    return BytesOfElement(std::get<uint64_t>(step.id)).substr(0, ElementBytes(type.data_type));
  std::string packed;
  AppendPacked(*text, packed);
  return packed;
}

}  // namespace quern
