#include "server/models/ports.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "graph/passes/passes.h"

namespace quern {
namespace {

constexpr std::pair<DataType::Storage, std::string_view> kProtocolNames[] = {
    {DataType::kFloat32, "FP32"},  {DataType::kFloat64, "FP64"},  {DataType::kFloat16, "FP16"},
    {DataType::kBfloat16, "BF16"}, {DataType::kInt8, "INT8"},     {DataType::kInt16, "INT16"},
    {DataType::kInt32, "INT32"},   {DataType::kInt64, "INT64"},   {DataType::kUint8, "UINT8"},
    {DataType::kUint16, "UINT16"}, {DataType::kUint32, "UINT32"}, {DataType::kUint64, "UINT64"},
    {DataType::kBool, "BOOL"},
};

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

absl::StatusOr<Dims> ReadShape(const google::protobuf::RepeatedField<int64_t>& extents,
                               bool batched) {
  Dims shape(extents.begin(), extents.end());
  if (batched) shape.insert(shape.begin(), kOpen);
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  return shape;
}

template <typename Tensor>
absl::Status Apply(const Tensor& given, bool batched, Port& port) {
  TensorType configured = port.type;
  if (given.data_type() != inference::TYPE_INVALID) {
    ABSL_ASSIGN_OR_RETURN(configured.data_type, ParseProtocolName(absl::StripPrefix(
                                                    DataType_Name(given.data_type()), "TYPE_")));
  }
  ABSL_ASSIGN_OR_RETURN(const Dims outer, ReadShape(given.dims(), batched));
  if (!given.dims().empty()) configured.shape = outer;
  if (given.has_reshape()) {
    ABSL_ASSIGN_OR_RETURN(configured.shape, ReadShape(given.reshape().shape(), batched));
    if (FixedRuns(outer) != FixedRuns(configured.shape))
      return InvalidArgument("cannot be reshaped from ", ToString(outer), " to ",
                             ToString(configured.shape));
  }
  if (configured.data_type != port.type.data_type || !Compatible(configured.shape, port.type.shape))
    return InvalidArgument("is ", port.type, " in the graph, but ", configured,
                           " in the configuration");
  if (given.has_reshape()) {
    port.graph_shape = configured.shape;
    port.type.shape = outer;
    return absl::OkStatus();
  }
  for (size_t axis = 0; axis < configured.shape.size(); ++axis)
    port.type.shape[axis] = std::max(port.type.shape[axis], configured.shape[axis]);
  return absl::OkStatus();
}

template <typename Tensors>
absl::StatusOr<std::vector<Port>> MakePorts(const Graph& graph, const std::vector<ValueId>& ids,
                                            const Tensors& configured, bool batched,
                                            std::string_view role) {
  std::vector<Port> ports;
  ports.reserve(ids.size());
  for (ValueId id : ids) {
    const Value& value = graph.values[id];
    if (batched && (value.type.rank() == 0 || value.type.shape[0] != kOpen)) {
      return InvalidArgument("max_batch_size needs an open first axis, but ", role, " '",
                             value.name, "' is ", value.type);
    }
    ports.push_back({value.name, {value.type.data_type.storage(), value.type.shape}});
  }
  std::set<size_t> seen;
  for (const auto& tensor : configured) {
    ABSL_ASSIGN_OR_RETURN(const size_t index, FindPort(ports, tensor.name(), role));
    if (!seen.insert(index).second)
      return InvalidArgument(role, " '", tensor.name(), "' is configured twice");
    ABSL_RETURN_IF_ERROR(Apply(tensor, batched, ports[index])).SetPrepend()
        << role << " '" << tensor.name() << "' ";
  }
  return ports;
}

}  // namespace

std::string_view ProtocolName(DataType type) {
  return std::ranges::find(kProtocolNames, type.storage(),
                           [](const auto& entry) { return entry.first; })
      ->second;
}

absl::StatusOr<DataType> ParseProtocolName(std::string_view name) {
  for (const auto& [type, known] : kProtocolNames) {
    if (known == name) return type;
  }
  return InvalidArgument("expected a numeric datatype such as FP32, got '", name, "'");
}

absl::StatusOr<Dims> Port::Admit(TensorType given, size_t bytes) const {
  if (given.data_type != type.data_type)
    return InvalidArgument("expected type ", type.data_type, ", got ", given.data_type);
  // Triton has no scalars, so its clients send one element instead.
  if (type.rank() == 0 && given.shape == Dims{1}) given.shape.clear();
  if (!IsStatic(given.shape) || !Compatible(given.shape, type.shape))
    return InvalidArgument("expected shape ", ToString(type.shape), ", got ",
                           ToString(given.shape));
  ABSL_RETURN_IF_ERROR(CheckShape(given.shape));
  if (std::cmp_not_equal(bytes, given.bytes()))
    return InvalidArgument("expected ", given.bytes(), " bytes for ", given, ", got ", bytes);
  return graph_shape ? CarryOpenExtents(given.shape, type.shape, *graph_shape) : given.shape;
}

absl::StatusOr<Dims> Port::Present(const Dims& computed) const {
  if (!graph_shape) return computed;
  if (Compatible(computed, *graph_shape))
    return CarryOpenExtents(computed, *graph_shape, type.shape);
  return InvalidArgument("output '", name, "' is ", ToString(computed),
                         ", but the configuration reshapes ", ToString(*graph_shape));
}

absl::StatusOr<Ports> Ports::Configure(Graph& graph, const ModelLayout& layout) {
  const inference::ModelConfig& config = layout.config;
  if (config.max_batch_size() < 0) return InvalidArgument("max_batch_size is negative");
  const bool batched = config.max_batch_size() > 0;
  Ports ports;
  ABSL_ASSIGN_OR_RETURN(ports.inputs,
                        MakePorts(graph, graph.inputs, config.input(), batched, "input"));
  if (!config.input().empty()) {
    std::vector<Dims> shapes;
    shapes.reserve(ports.inputs.size());
    for (const Port& input : ports.inputs)
      shapes.push_back(input.graph_shape.value_or(input.type.shape));
    ABSL_ASSIGN_OR_RETURN(graph, Narrow(std::move(graph), shapes));
  }
  ABSL_ASSIGN_OR_RETURN(ports.outputs,
                        MakePorts(graph, graph.outputs, config.output(), batched, "output"));
  for (Port& output : ports.outputs) {
    if (layout.labels.contains(output.name)) output.labels = layout.labels.at(output.name);
  }
  return ports;
}

absl::StatusOr<size_t> FindPort(std::span<const Port> ports, std::string_view name,
                                std::string_view role) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return found - ports.begin();
  const auto quoted = [](std::string* out, const Port& port) {
    absl::StrAppend(out, "'", port.name, "'");
  };
  return InvalidArgument("unknown ", role, " '", name, "'; the model's ", role, "s are ",
                         absl::StrJoin(ports, ", ", quoted));
}

}  // namespace quern
