#include "server/models/servable/sequence_state.h"

#include "graph/ir/packed_strings.h"
#include "server/models/servable/tensor_files.h"

namespace quern {
namespace {

using ConfiguredState = inference::ModelSequenceBatching::State;

// The first open axis is taken for a batch, and any later one for a length.
Dims EmptyStateShape(Dims shape) {
  int64_t extent = 1;
  for (int64_t& own : shape) {
    if (own == kOpen) own = std::exchange(extent, 0);
  }
  return shape;
}

// Narrows `shape`, which the graph takes, to what the configuration gives.
absl::Status NarrowStateShape(const google::protobuf::RepeatedField<int64_t>& dims, bool is_batched,
                              std::optional<Dims>& shape) {
  Dims given(dims.begin(), dims.end());
  if (is_batched) given.insert(given.begin(), 1);
  ABSL_RETURN_IF_ERROR(CheckShape(given));
  if (!shape) shape = given;
  // Triton has no scalars, so a configuration gives one an extent of 1.
  if (given.size() == shape->size() + 1 && dims.size() == 1 && dims[0] == 1) given.pop_back();
  if (!Compatible(given, *shape))
    return InvalidArgument("expected dims that fit ", ToString(*shape), ", got ", ToString(given));
  std::ranges::transform(*shape, given, shape->begin(), std::ranges::max);
  return absl::OkStatus();
}

absl::Status CheckStateType(inference::DataType given, const Port& port) {
  ABSL_ASSIGN_OR_RETURN(const DataType type, ParseConfiguredType(given));
  if (type == port.type.data_type) return absl::OkStatus();
  return InvalidArgument("it is ", port.type, " in the graph, but ", type, " in the configuration");
}

absl::StatusOr<Dims> ConfiguredFirstShape(const ConfiguredState& state, const Port& port,
                                          bool is_batched, std::optional<Dims>& shape) {
  ABSL_RETURN_IF_ERROR(CheckStateType(state.data_type(), port));
  ABSL_RETURN_IF_ERROR(NarrowStateShape(state.dims(), is_batched, shape));
  if (state.initial_state_size() > 1)
    return InvalidArgument("expected one initial_state, got ", state.initial_state_size());
  std::optional<Dims> first = shape;
  for (const auto& initial : state.initial_state()) {
    ABSL_RETURN_IF_ERROR(CheckStateType(initial.data_type(), port)).SetPrepend()
        << "initial_state: ";
    ABSL_RETURN_IF_ERROR(NarrowStateShape(initial.dims(), is_batched, first)).SetPrepend()
        << "initial_state: ";
    if (std::ranges::count(initial.dims(), kOpen) != 0 ||
        (!initial.has_zero_data() && !initial.has_data_file()))
      return InvalidArgument(
          "an initial_state needs dims with no -1, and zero_data or a data_file");
  }
  std::ranges::replace(*first, kOpen, 1);
  return *first;
}

absl::StatusOr<std::shared_ptr<Output>> FirstValue(const StatePair& pair, TensorType type,
                                                   const ModelSource& source,
                                                   MemoryBudget& memory) {
  ABSL_RETURN_IF_ERROR(CheckShape(type.shape));
  auto value = std::make_shared<Output>(std::move(type));
  ABSL_ASSIGN_OR_RETURN(value->reservation, memory.Reserve(value->type.bytes(), "its first value"));
  if (pair.configured && !pair.configured->initial_state().empty() &&
      pair.configured->initial_state(0).has_data_file()) {
    ABSL_ASSIGN_OR_RETURN(
        value->data, ReadTensorFile(source, "initial_state",
                                    pair.configured->initial_state(0).data_file(), value->type));
  } else {
    value->data = PackedZeros(value->type);
  }
  return value;
}

}  // namespace

absl::Status SequenceState::Add(const StatePair& pair, const inference::ModelConfig& config,
                                const ModelSource& source, MemoryBudget& memory, Ports& ports) {
  Slot slot{.input_name = pair.input,
            .output_name = pair.output,
            .ignores_empty_output = !pair.configured};
  ABSL_ASSIGN_OR_RETURN(slot.input, FindPort(ports.inputs, pair.input, "input"));
  Port& input = ports.inputs[slot.input];
  if (input.is_ragged) return InvalidArgument("a state cannot be ragged");
  if (!input.has_any_rank) slot.shape = input.graph_shape.value_or(input.type.shape);
  Dims first = EmptyStateShape(slot.shape.value_or(Dims(config.max_batch_size() > 0, kOpen)));
  if (pair.configured) {
    ABSL_ASSIGN_OR_RETURN(first, ConfiguredFirstShape(*pair.configured, input,
                                                      config.max_batch_size() > 0, slot.shape));
  }
  if (pair.output.empty()) {
    input.is_optional = true;
  } else {
    if (!slot.shape)
      return InvalidArgument("the graph declares no shape for it, so it has no first value");
    ABSL_ASSIGN_OR_RETURN(slot.output, FindPort(ports.outputs, pair.output, "output"));
    Port& output = ports.outputs[*slot.output];
    if (output.type.data_type != input.type.data_type)
      return InvalidArgument("it is ", input.type, ", but output '", output.name, "' is ",
                             output.type);
    input.visibility = Port::Visibility::kHidden;
    if (!pair.configured) output.visibility = Port::Visibility::kOnRequest;
    if (pair.configured && std::cmp_greater_equal(*slot.output, config.output_size()))
      output.visibility = Port::Visibility::kHidden;
  }
  ABSL_ASSIGN_OR_RETURN(initial_values_.emplace_back(),
                        FirstValue(pair, {input.type.data_type, std::move(first)}, source, memory));
  slots_.push_back(std::move(slot));
  return absl::OkStatus();
}

absl::StatusOr<SequenceState> SequenceState::Create(const ModelLayout& layout,
                                                    std::span<const StatePair> pairs,
                                                    const ModelSource& source, MemoryBudget& memory,
                                                    Ports& ports) {
  const inference::ModelConfig& config = layout.config;
  SequenceState state;
  for (const StatePair& pair : pairs) {
    ABSL_RETURN_IF_ERROR(state.Add(pair, config, source, memory, ports)).SetPrepend()
        << "state '" << pair.input << "': ";
  }
  for (const ControlInput::Given& given : config.sequence_batching().control_input()) {
    // Configurations often have `control_input [{}]`, for none.
    if (given.name().empty() && given.control().empty()) continue;
    ABSL_ASSIGN_OR_RETURN(ControlInput control,
                          ControlInput::Create(given, config.max_batch_size() > 0,
                                               layout.kind != ModelLayout::Kind::kGraph, ports),
                          _.SetPrepend() << "control_input '" << given.name() << "': ");
    state.controls_.push_back(std::move(control));
  }
  return state;
}

SequenceState::Footprint SequenceState::FootprintOf(const Values& values) {
  Footprint footprint;
  for (const std::shared_ptr<Output>& value : values) {
    if (!value->growing) {
      footprint.host_bytes += std::ssize(value->data);
    } else if (value->growing->accelerator() == nullptr) {
      footprint.host_bytes += value->growing->capacity_bytes();
    } else {
      footprint.accelerator = value->growing->accelerator();
      footprint.accelerator_bytes += value->growing->capacity_bytes();
    }
  }
  return footprint;
}

absl::Status SequenceState::Supply(const RequestTerms& terms, const Values& kept,
                                   Program::Inputs& inputs, Step& step) const {
  step.values = terms.sequence.starts ? initial_values_ : kept;
  // A step that cannot fit beside its own state is then not told to try again.
  step.borrowed = terms.memory->Borrow(FootprintOf(kept).host_bytes);
  for (size_t i = 0; i < slots_.size(); ++i) {
    const size_t input = slots_[i].input;
    std::shared_ptr<Output>& value = step.values[i];
    if (inputs.data[input] != nullptr) {
      value = std::make_shared<Output>(TensorType{value->type.data_type, inputs.signature[input]});
      const std::string_view sent = PackedData(value->type, inputs.data[input]);
      ABSL_RETURN_IF_ERROR(value->Allocate(std::ssize(sent), *terms.memory, slots_[i].input_name));
      std::ranges::copy(sent, value->data.data());
    }
    inputs.signature[input] = value->type.shape;
    inputs.data[input] = value->bytes().data();
    if (value->type.data_type != DataType::kString) inputs.states[input] = value;
  }
  step.controls.resize(controls_.size());
  for (size_t i = 0; i < controls_.size(); ++i) {
    const ControlInput& control = controls_[i];
    if (inputs.data[control.input] != nullptr) continue;
    ABSL_ASSIGN_OR_RETURN(step.controls[i], control.ValueFor(terms.sequence));
    inputs.signature[control.input] = control.type.shape;
    inputs.data[control.input] = step.controls[i].data();
  }
  return absl::OkStatus();
}

absl::Status SequenceState::Capture(std::span<std::optional<Output>> results,
                                    std::span<const size_t> wanted, MemoryBudget& memory,
                                    Step& step) const {
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Slot& slot = slots_[i];
    if (!slot.output) continue;
    std::optional<Output>& result = results[*slot.output];
    if (slot.ignores_empty_output && result->type.elements() == 0) continue;
    if (!Compatible(result->type.shape, *slot.shape)) {
      return InvalidArgument("output '", slot.output_name, "' is ", result->type,
                             ", but the state '", slot.input_name, "' takes ",
                             ToString(*slot.shape));
    }
    step.values[i] = std::make_shared<Output>(*std::exchange(result, std::nullopt));
    if (std::ranges::count(wanted, *slot.output) == 0) continue;
    ABSL_ASSIGN_OR_RETURN(result, step.values[i]->Copy(memory, slot.output_name));
  }
  return absl::OkStatus();
}

}  // namespace quern
