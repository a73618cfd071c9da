// Makes a model's ports from its graph and its configuration.
#include <algorithm>

#include "graph/passes/passes.h"
#include "server/models/servable/ports.h"

namespace quern {
namespace {

// The products of the fixed extents between the open ones.
Dims FixedRuns(const Dims& shape) {
  Dims runs = {1};
  for (int64_t extent : shape) {
    if (extent == kOpen) {
      runs.push_back(1);
    } else {
      runs.back() *= extent;
    }
  }
  return runs;
}

absl::StatusOr<Dims> ReadShape(const google::protobuf::RepeatedField<int64_t>& extents,
                               bool batched) {
  Dims shape(extents.begin(), extents.end());
  if (batched) shape.insert(shape.begin(), kOpen);
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  return shape;
}

enum class BatchAxis {
  kNone,
  // By max_batch_size. The configuration's shapes leave it out.
  kConfigured,
  // Triton takes there to be one if it completes a configuration from a graph that could have one.
  kImplied,
};

bool HasOpenFirstAxis(const TensorType& type) { return type.rank() > 0 && type.shape[0] == kOpen; }

BatchAxis FindBatchAxis(const Graph& graph, const inference::ModelConfig& config) {
  if (config.max_batch_size() > 0) return BatchAxis::kConfigured;
  const auto is_open = [&](ValueId id) { return HasOpenFirstAxis(graph.values[id].type); };
  return (config.input().empty() || config.output().empty()) &&
                 std::ranges::all_of(graph.inputs, is_open) &&
                 std::ranges::all_of(graph.outputs, is_open)
             ? BatchAxis::kImplied
             : BatchAxis::kNone;
}

template <typename Tensor>
absl::Status Apply(const Tensor& given, BatchAxis batch_axis, Port& port) {
  TensorType configured = port.type;
  if (given.data_type() != inference::TYPE_INVALID) {
    ABSL_ASSIGN_OR_RETURN(configured.data_type, ParseConfiguredType(given.data_type()));
  }
  const size_t given_rank = given.has_reshape() ? given.reshape().shape_size() : given.dims_size();
  const bool batched = batch_axis == BatchAxis::kConfigured ||
                       (batch_axis == BatchAxis::kImplied && given_rank < port.type.shape.size());
  ABSL_ASSIGN_OR_RETURN(const Dims outer, ReadShape(given.dims(), batched));
  if (!given.dims().empty()) configured.shape = outer;
  // Triton has no scalars, so a configuration gives one extents of 1.
  const bool wraps_scalar = port.type.rank() == 0 && !given.has_reshape() && !outer.empty() &&
                            std::ranges::all_of(outer, [](int64_t extent) { return extent == 1; });
  if (wraps_scalar) configured.shape.clear();
  if (given.has_reshape()) {
    ABSL_ASSIGN_OR_RETURN(configured.shape, ReadShape(given.reshape().shape(), batched));
    if (FixedRuns(outer) != FixedRuns(configured.shape))
      return InvalidArgument("cannot be reshaped from ", ToString(outer), " to ",
                             ToString(configured.shape));
  }
  if (port.has_any_rank) port.type.shape.assign(configured.shape.size(), kOpen);
  if (configured.data_type != port.type.data_type || !Compatible(configured.shape, port.type.shape))
    return InvalidArgument("is ", port.type, " in the graph, but ", configured,
                           " in the configuration");
  if (given.has_reshape() || wraps_scalar) {
    port.graph_shape = configured.shape;
    port.type.shape = outer;
    return absl::OkStatus();
  }
  for (size_t axis = 0; axis < configured.shape.size(); ++axis)
    port.type.shape[axis] = std::max(port.type.shape[axis], configured.shape[axis]);
  return absl::OkStatus();
}

std::vector<Port> PlainPorts(const Graph& graph, const std::vector<ValueId>& ids) {
  std::vector<Port> ports;
  ports.reserve(ids.size());
  for (ValueId id : ids) {
    const Value& value = graph.values[id];
    ports.push_back({value.name, {value.type.data_type.storage(), value.type.shape}});
    Port& port = ports.back();
    port.has_any_rank = value.form.tensors == Form::Tensors::kAny;
    // This is how Triton shows a tensor of unknown rank.
    if (port.has_any_rank && port.type.shape.empty()) port.type.shape = {kOpen};
    port.is_optional = graph.MayBeLeftOut(id);
  }
  return ports;
}

// Returns the `ids` that the configuration lists, in its order, and then the others.
template <typename Tensors>
absl::StatusOr<std::vector<ValueId>> ListedFirst(const Graph& graph,
                                                 const std::vector<ValueId>& ids,
                                                 const Tensors& listed, std::string_view role) {
  const std::vector<Port> ports = PlainPorts(graph, ids);
  std::vector<ValueId> ordered;
  std::vector<bool> taken(ids.size());
  for (const auto& tensor : listed) {
    ABSL_ASSIGN_OR_RETURN(const size_t index, FindPort(ports, tensor.name(), role));
    if (taken[index]) return InvalidArgument(role, " '", tensor.name(), "' is configured twice");
    taken[index] = true;
    ordered.push_back(ids[index]);
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    if (!taken[i]) ordered.push_back(ids[i]);
  }
  return ordered;
}

// The graph has such a tensor flat, so its shape for clients is whatever is configured.
template <typename Tensor>
absl::Status ApplyToFlat(const Tensor& given, Port& port) {
  if (given.dims().empty()) return InvalidArgument("is ragged, so it needs dims");
  const bool had_any_rank = std::exchange(port.has_any_rank, true);
  const absl::Status status = Apply(given, BatchAxis::kConfigured, port);
  port.has_any_rank = had_any_rank;
  return status;
}

absl::Status ConfigurePort(const inference::ModelInput& given,
                           const inference::ModelConfig& /*config*/, BatchAxis batch_axis,
                           Port& port) {
  port.is_ragged = given.allow_ragged_batch();
  if (!port.is_ragged) return Apply(given, batch_axis, port);
  if (batch_axis != BatchAxis::kConfigured)
    return InvalidArgument("has allow_ragged_batch, which needs max_batch_size");
  if (!port.has_any_rank && port.type.rank() != 1)
    return InvalidArgument(
        "has allow_ragged_batch, so the graph must take it with one axis, but takes ", port.type);
  return ApplyToFlat(given, port);
}

absl::Status ConfigurePort(const inference::ModelOutput& given,
                           const inference::ModelConfig& config, BatchAxis batch_axis, Port& port) {
  const auto scatters_it = [&](const inference::BatchOutput& output) {
    return std::ranges::count(output.target_name(), port.name) != 0;
  };
  return std::ranges::any_of(config.batch_output(), scatters_it) && !given.dims().empty()
             ? ApplyToFlat(given, port)
             : Apply(given, batch_axis, port);
}

// `ids` must begin with those that are listed.
template <typename Tensors>
absl::StatusOr<std::vector<Port>> MakePorts(const Graph& graph, const std::vector<ValueId>& ids,
                                            const Tensors& listed,
                                            const inference::ModelConfig& config,
                                            BatchAxis batch_axis, std::string_view role) {
  std::vector<Port> ports = PlainPorts(graph, ids);
  for (int i = 0; i < std::ssize(ports); ++i) {
    Port& port = ports[i];
    if (batch_axis == BatchAxis::kConfigured && !HasOpenFirstAxis(port.type)) {
      return InvalidArgument("max_batch_size needs an open first axis, but ", role, " '", port.name,
                             "' is ", port.type);
    }
    if (i < listed.size()) {
      ABSL_RETURN_IF_ERROR(ConfigurePort(listed[i], config, batch_axis, port)).SetPrepend()
          << role << " '" << port.name << "' ";
    }
    port.has_batch_axis = batch_axis != BatchAxis::kNone && HasOpenFirstAxis(port.type);
    port.is_batch_axis_implied = batch_axis == BatchAxis::kImplied;
  }
  return ports;
}

// An input that declares no rank takes the one that its port has been configured with.
absl::Status FitInputs(Graph& graph, std::span<Port> ports, const inference::ModelConfig& config) {
  std::vector<Dims> shapes;
  for (int i = 0; i < std::ssize(ports); ++i) {
    Port& port = ports[i];
    shapes.push_back(port.is_ragged ? Dims{kOpen} : port.graph_shape.value_or(port.type.shape));
    if (i >= config.input_size()) continue;
    const inference::ModelInput& given = config.input(i);
    if (given.optional() && !port.is_optional)
      return InvalidArgument("input '", port.name,
                             "' is optional, but the graph has no initializer for it");
    if (!port.has_any_rank || (given.dims().empty() && !given.has_reshape())) continue;
    Value& input = graph.values[graph.inputs[i]];
    input.form.tensors = Form::Tensors::kTyped;
    input.type.shape = shapes.back();
    port.has_any_rank = false;
  }
  for (size_t i = ports.size(); i < graph.inputs.size(); ++i)
    shapes.push_back(graph.values[graph.inputs[i]].type.shape);
  ABSL_ASSIGN_OR_RETURN(graph, Narrow(std::move(graph), shapes));
  for (ValueId id : graph.inputs) {
    const Value& input = graph.values[id];
    const std::optional<Tensor>& default_value = graph.TraitsOf(id).default_value;
    if (!default_value || input.form.is_unknown() ||
        Compatible(input.type.shape, default_value->type().shape))
      continue;
    return InvalidArgument("input '", input.name, "' is ", input.type,
                           " in the configuration, but its initializer is ", default_value->type());
  }
  return absl::OkStatus();
}

// Takes the targets of the batch inputs out of `ids`, and returns them in the configuration's
// order.
absl::StatusOr<std::vector<ValueId>> TakeBatchTargets(const Graph& graph, std::vector<ValueId>& ids,
                                                      const inference::ModelConfig& config) {
  std::vector<ValueId> targets;
  for (const inference::BatchInput& given : config.batch_input()) {
    for (const std::string& name : given.target_name()) {
      ABSL_ASSIGN_OR_RETURN(const size_t index, FindPort(PlainPorts(graph, ids), name, "input"),
                            _.SetPrepend() << "batch_input: ");
      targets.push_back(ids[index]);
      std::erase(ids, targets.back());
    }
  }
  return targets;
}

// Of a batch input or output.
template <typename Given>
absl::StatusOr<size_t> FindSource(const Given& given, const inference::ModelConfig& config,
                                  std::span<const Port> inputs) {
  if (config.max_batch_size() == 0) return InvalidArgument("it needs max_batch_size");
  if (given.source_input_size() != 1)
    return InvalidArgument("expected one source_input, got ", given.source_input_size());
  ABSL_ASSIGN_OR_RETURN(const size_t index, FindPort(inputs, given.source_input(0), "input"));
  if (inputs[index].is_optional || inputs[index].has_any_rank)
    return InvalidArgument("its source_input must have a rank, and must not be optional");
  return index;
}

absl::Status AddBatchInputs(const Graph& graph, const inference::ModelConfig& config,
                            Ports& ports) {
  for (const inference::BatchInput& given : config.batch_input()) {
    for (const std::string& name : given.target_name()) {
      const auto create = [&]() -> absl::StatusOr<BatchInput> {
        ABSL_ASSIGN_OR_RETURN(const size_t source, FindSource(given, config, ports.inputs));
        ABSL_ASSIGN_OR_RETURN(const DataType type, ParseConfiguredType(given.data_type()));
        const ValueId target = graph.inputs[ports.inputs.size() + ports.batch_inputs.size()];
        return BatchInput::Create(given.kind(), type, source, graph.values[target]);
      };
      ABSL_ASSIGN_OR_RETURN(const BatchInput made, create(),
                            _.SetPrepend() << "batch_input '" << name << "': ");
      ports.batch_inputs.push_back(made);
    }
  }
  return absl::OkStatus();
}

absl::Status AddBatchOutputs(const inference::ModelConfig& config, Ports& ports) {
  for (const inference::BatchOutput& given : config.batch_output()) {
    ABSL_ASSIGN_OR_RETURN(const size_t source, FindSource(given, config, ports.inputs));
    const Port& input = ports.inputs[source];
    for (const std::string& name : given.target_name()) {
      ABSL_ASSIGN_OR_RETURN(const size_t index, FindPort(ports.outputs, name, "output"));
      Port& output = ports.outputs[index];
      output.shaped_like_input = source;
      output.has_any_rank = false;
      if (!output.graph_shape) output.type.shape = input.graph_shape.value_or(input.type.shape);
    }
  }
  return absl::OkStatus();
}

template <typename Tensors>
absl::StatusOr<std::vector<Port>> DeclarePorts(const Tensors& listed, bool is_batched,
                                               std::string_view role) {
  std::vector<Port> ports;
  for (const auto& given : listed) {
    if (FindPort(ports, given.name(), role).ok())
      return InvalidArgument(role, " '", given.name(), "' is configured twice");
    if (given.data_type() == inference::TYPE_INVALID || given.dims().empty())
      return InvalidArgument(role, " '", given.name(), "' needs a data_type and dims");
    Port port{.name = given.name(),
              .type = {.shape = {kOpen}},
              .has_batch_axis = is_batched,
              .has_any_rank = true};
    ABSL_ASSIGN_OR_RETURN(port.type.data_type, ParseConfiguredType(given.data_type()));
    ABSL_RETURN_IF_ERROR(Apply(given, is_batched ? BatchAxis::kConfigured : BatchAxis::kNone, port))
            .SetPrepend()
        << role << " '" << port.name << "' ";
    port.has_any_rank = false;
    ports.push_back(std::move(port));
  }
  return ports;
}

void AddLabels(const ModelLayout& layout, std::span<Port> outputs) {
  for (Port& output : outputs) {
    if (layout.labels.contains(output.name)) output.labels = layout.labels.at(output.name);
  }
}

}  // namespace

absl::StatusOr<Ports> Ports::Configure(Graph& graph, const ModelLayout& layout,
                                       const std::set<std::string>& state_outputs) {
  const inference::ModelConfig& config = layout.config;
  if (config.max_batch_size() < 0) return InvalidArgument("max_batch_size is negative");
  const BatchAxis batch_axis = FindBatchAxis(graph, config);
  ABSL_ASSIGN_OR_RETURN(const std::vector<ValueId> targets,
                        TakeBatchTargets(graph, graph.inputs, config));
  ABSL_ASSIGN_OR_RETURN(graph.inputs, ListedFirst(graph, graph.inputs, config.input(), "input"));
  ABSL_ASSIGN_OR_RETURN(graph.outputs,
                        ListedFirst(graph, graph.outputs, config.output(), "output"));
  if (!config.output().empty()) {
    const auto is_unused = [&](ValueId id) {
      return !state_outputs.contains(graph.values[id].name);
    };
    graph.outputs.erase(std::remove_if(graph.outputs.begin() + config.output_size(),
                                       graph.outputs.end(), is_unused),
                        graph.outputs.end());
  }
  Ports ports;
  ABSL_ASSIGN_OR_RETURN(
      ports.inputs, MakePorts(graph, graph.inputs, config.input(), config, batch_axis, "input"));
  graph.inputs.insert(graph.inputs.end(), targets.begin(), targets.end());
  if (!config.input().empty()) {
    ABSL_RETURN_IF_ERROR(FitInputs(graph, ports.inputs, config));
  }
  ABSL_ASSIGN_OR_RETURN(ports.outputs, MakePorts(graph, graph.outputs, config.output(), config,
                                                 batch_axis, "output"));
  ABSL_RETURN_IF_ERROR(AddBatchInputs(graph, config, ports));
  ABSL_RETURN_IF_ERROR(AddBatchOutputs(config, ports)).SetPrepend() << "batch_output: ";
  AddLabels(layout, ports.outputs);
  return ports;
}

absl::StatusOr<Ports> Ports::Declare(const ModelLayout& layout) {
  const inference::ModelConfig& config = layout.config;
  if (config.max_batch_size() < 0) return InvalidArgument("max_batch_size is negative");
  if (!config.batch_input().empty() || !config.batch_output().empty())
    return Unimplemented("only a graph can have a batch_input or a batch_output");
  Ports ports;
  ABSL_ASSIGN_OR_RETURN(ports.inputs,
                        DeclarePorts(config.input(), config.max_batch_size() > 0, "input"));
  ABSL_ASSIGN_OR_RETURN(ports.outputs,
                        DeclarePorts(config.output(), config.max_batch_size() > 0, "output"));
  for (int i = 0; i < config.input_size(); ++i) {
    ports.inputs[i].is_optional = config.input(i).optional();
    ports.inputs[i].is_ragged = config.input(i).allow_ragged_batch();
  }
  AddLabels(layout, ports.outputs);
  return ports;
}

}  // namespace quern
