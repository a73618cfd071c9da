#include "graph/serialization/native.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"
#include "graph/ir/control_flow.h"
#include "proto/graph.pb.h"

namespace quern {
namespace {

template <typename Stored>
absl::StatusOr<TensorType> ReadType(const Stored& stored) {
  std::optional<DataType> type = DataTypeFromNumber(stored.data_type());
  if (!type) return InvalidArgument("unknown data type ", static_cast<int>(stored.data_type()));
  if (stored.has_quantization()) {
    ABSL_ASSIGN_OR_RETURN(type, DataType::Quantized(type->storage(), stored.quantization().scale(),
                                                    stored.quantization().zero_point()));
  }
  return TensorType{*type, {stored.shape().begin(), stored.shape().end()}};
}

// Zeros that the file does not hold come out of `allowance`.
absl::StatusOr<Tensor> ReadInitialValue(v1::Constant& stored, const GraphSource& source,
                                        int64_t& allowance) {
  ABSL_ASSIGN_OR_RETURN(const TensorType type, ReadType(stored));
  const bool implicit = stored.data().empty() && stored.floats().empty() && stored.ints().empty() &&
                        type.data_type != DataType::kString && IsStatic(type.shape) &&
                        CheckShape(type.shape).ok() && type.bytes() <= allowance;
  if (!implicit) return FromProto(stored, source);
  allowance -= type.bytes();
  return Tensor::Zeros(type);
}

absl::StatusOr<Attributes> ReadAttributes(const v1::Node& stored) {
  Attributes attributes;
  for (const v1::Attribute& attribute : stored.attributes()) {
    if (!attribute.ints().empty() + !attribute.floats().empty() + !attribute.text().empty() > 1) {
      return InvalidArgument("attribute '", attribute.name(),
                             "': expected only one of ints, floats and text");
    }
    AttributeValue value = Dims(attribute.ints().begin(), attribute.ints().end());
    if (!attribute.floats().empty()) {
      value = Floats(attribute.floats().begin(), attribute.floats().end());
    }
    if (!attribute.text().empty()) value = attribute.text();
    if (!attributes.try_emplace(attribute.name(), std::move(value)).second) {
      return InvalidArgument("attribute '", attribute.name(), "' is given twice");
    }
  }
  return attributes;
}

const std::string& NodeName(const v1::Node& node) {
  return node.name().empty() && !node.outputs().empty() ? node.outputs(0) : node.name();
}

// Its inputs, and the tensors around it that its bodies read.
std::vector<std::string_view> NamesReadBy(const v1::Node& node) {
  std::vector<std::string_view> names(node.inputs().begin(), node.inputs().end());
  for (const v1::Body& body : node.bodies()) {
    absl::flat_hash_set<std::string_view> seen(body.inputs().begin(), body.inputs().end());
    for (const v1::Constant& constant : body.constants()) seen.insert(constant.name());
    for (const v1::Node& inner : body.nodes())
      seen.insert(inner.outputs().begin(), inner.outputs().end());
    const auto add = [&](std::string_view name) {
      if (seen.insert(name).second) names.push_back(name);
    };
    for (const v1::Node& inner : body.nodes()) std::ranges::for_each(NamesReadBy(inner), add);
    std::ranges::for_each(body.outputs(), add);
  }
  return names;
}

class NativeReader {
 public:
  NativeReader(const OperatorRegistry& registry, const GraphSource& source)
      : registry_(registry), source_(source) {}

  absl::StatusOr<Graph> Read(v1::Graph& stored) && {
    GraphBuilder builder(registry_, source_.limits);
    for (v1::GraphInput& input : *stored.mutable_inputs())
      ABSL_RETURN_IF_ERROR(AddInput(input, builder));
    ABSL_RETURN_IF_ERROR(AddConstants(*stored.mutable_constants(), builder));
    // Or else a few bytes could ask for any amount of memory.
    int64_t implicit_bytes = 16 << 20;
    for (v1::Constant& variable : *stored.mutable_variables()) {
      ABSL_ASSIGN_OR_RETURN(Tensor initial, ReadInitialValue(variable, source_, implicit_bytes),
                            _.SetPrepend() << "variable '" << variable.name() << "': ");
      ABSL_RETURN_IF_ERROR(builder.AddVariable(variable.name(), std::move(initial)).status());
    }
    ABSL_RETURN_IF_ERROR(AddNodes(*stored.mutable_nodes(), builder));
    for (const v1::GraphInput& output : stored.declared_outputs()) {
      ABSL_ASSIGN_OR_RETURN(const ValueId id, builder.Find(output.name()));
      ABSL_ASSIGN_OR_RETURN(TensorType type, ReadType(output));
      ABSL_RETURN_IF_ERROR(CheckShape(type.shape));
      if (builder.value(id).form.is_unknown()) builder.DeclareOutput(id, std::move(type));
    }
    ABSL_ASSIGN_OR_RETURN(
        Graph graph, std::move(builder).Finish({stored.outputs().begin(), stored.outputs().end()}));
    for (const v1::Property& property : stored.properties())
      graph.properties[property.key()] = property.value();
    return graph;
  }

 private:
  template <typename T>
  using List = google::protobuf::RepeatedPtrField<T>;
  using Results = absl::StatusOr<std::vector<ValueId>>;

  absl::Status AddInput(v1::GraphInput& input, GraphBuilder& builder) const {
    const std::string prefix = absl::StrCat("input '", input.name(), "': ");
    ValueType type{.form = {.is_optional = input.optional() && !input.has_default_value()}};
    if (input.any_rank()) type.form.tensors = Form::Tensors::kAny;
    ABSL_ASSIGN_OR_RETURN(type.tensor, ReadType(input), _.SetPrepend() << prefix);
    InputTraits traits{{input.axis_names().begin(), input.axis_names().end()}};
    if (input.has_default_value()) {
      ABSL_ASSIGN_OR_RETURN(traits.default_value,
                            FromProto(*input.mutable_default_value(), source_),
                            _.SetPrepend() << prefix);
    }
    return builder.AddInput(input.name(), std::move(type), std::move(traits));
  }

  absl::Status AddConstants(List<v1::Constant>& constants, GraphBuilder& builder) {
    for (v1::Constant& constant : constants) {
      if (!constants_.contains(&constant)) {
        ABSL_ASSIGN_OR_RETURN(Tensor tensor, FromProto(constant, source_),
                              _.SetPrepend() << "constant '" << constant.name() << "': ");
        constants_.emplace(&constant, std::move(tensor));
      }
      ABSL_RETURN_IF_ERROR(
          builder.Bind(constant.name(), builder.AddConstant(constants_.at(&constant))));
    }
    return absl::OkStatus();
  }

  absl::Status AddNodes(List<v1::Node>& nodes, GraphBuilder& builder) {
    std::vector<NodeLinks> links;
    for (const v1::Node& node : nodes)
      links.push_back(
          {NodeName(node), NamesReadBy(node), {node.outputs().begin(), node.outputs().end()}});
    ABSL_ASSIGN_OR_RETURN(const std::vector<size_t> order, DependencyOrder(links));
    for (size_t index : order) {
      v1::Node& node = nodes[static_cast<int>(index)];
      ABSL_RETURN_IF_ERROR(AddNode(node, builder)).SetPrepend()
          << ErrorPrefix(NodeName(node), node.op());
    }
    return absl::OkStatus();
  }

  static Results FindAll(const List<std::string>& names, GraphBuilder& builder) {
    std::vector<ValueId> ids;
    for (const std::string& name : names) {
      ABSL_ASSIGN_OR_RETURN(ids.emplace_back(), builder.Find(name));
    }
    return ids;
  }

  Results AddBody(v1::Body& body, GraphBuilder& builder, const std::vector<ValueId>& parameters) {
    if (!body.failure().empty()) return InvalidArgument(body.failure());
    if (body.inputs_size() != std::ssize(parameters))
      return InvalidArgument("expected a body with ", parameters.size(), " inputs, got ",
                             body.inputs_size());
    for (int i = 0; i < body.inputs_size(); ++i)
      ABSL_RETURN_IF_ERROR(builder.Bind(body.inputs(i), parameters[i]));
    ABSL_RETURN_IF_ERROR(AddConstants(*body.mutable_constants(), builder));
    ABSL_RETURN_IF_ERROR(AddNodes(*body.mutable_nodes(), builder));
    return FindAll(body.outputs(), builder);
  }

  Results AddOperation(v1::Node& stored, const Operator& op, GraphBuilder& builder) {
    ABSL_ASSIGN_OR_RETURN(std::vector<ValueId> inputs, FindAll(stored.inputs(), builder));
    ABSL_ASSIGN_OR_RETURN(Attributes attributes, ReadAttributes(stored));
    ABSL_RETURN_IF_ERROR(registry_.UpgradeNode(op, std::max(stored.version(), 1U), attributes));
    const HostAction action = op.host_action;
    const int bodies = action == HostAction::kIf ? 2 : action == HostAction::kLoop ? 1 : 0;
    if (stored.bodies_size() != bodies)
      return InvalidArgument("expected ", bodies, " bodies, got ", stored.bodies_size());
    if (bodies > 0 && !attributes.empty())
      return InvalidArgument("unknown attribute '", attributes.begin()->first, "'");
    const auto writer = [&](int index) {
      return [&, index](GraphBuilder& body, const std::vector<ValueId>& parameters) {
        return AddBody(*stored.mutable_bodies(index), body, parameters);
      };
    };
    const std::string& name = NodeName(stored);
    if (action == HostAction::kLoop) return AddLoop(builder, name, std::move(inputs), writer(0));
    if (action == HostAction::kDeferred)
      return builder.AddDeferred(name, std::move(inputs), std::move(attributes), stored.onnx());
    if (action != HostAction::kIf)
      return builder.AddNode(name, op.name, std::move(inputs), std::move(attributes));
    if (inputs.size() != 1) return InvalidArgument("expected one condition");
    return AddIf(builder, name, inputs[0], writer(0), writer(1));
  }

  absl::Status AddNode(v1::Node& stored, GraphBuilder& builder) {
    const Operator* op = registry_.Find(stored.op());
    if (op == nullptr) return Unimplemented("unknown operator");
    ABSL_ASSIGN_OR_RETURN(const std::vector<ValueId> outputs, AddOperation(stored, *op, builder));
    if (stored.outputs().empty() || stored.outputs_size() > std::ssize(outputs))
      return InvalidArgument("expected ", outputs.size(), " outputs, got ", stored.outputs_size());
    for (int i = 0; i < stored.outputs_size(); ++i)
      ABSL_RETURN_IF_ERROR(builder.Bind(stored.outputs(i), outputs[i]));
    return absl::OkStatus();
  }

  const OperatorRegistry& registry_;
  const GraphSource& source_;
  // Reading one takes its data, and a loop's body may be read more than once.
  absl::flat_hash_map<const v1::Constant*, Tensor> constants_;
};

class FirstError : public google::protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, int column, absl::string_view message) override {
    status.Update(InvalidArgument("line ", line + 1, ", column ", column + 1, ": ", message));
  }
  absl::Status status;
};

}  // namespace

absl::StatusOr<Tensor> FromProto(v1::Constant& stored, const GraphSource& source) {
  ABSL_ASSIGN_OR_RETURN(TensorType type, ReadType(stored));
  if (type.data_type == DataType::kString)
    return InvalidArgument("a constant cannot hold strings; use the operator PickStrings");
  if (!stored.data().empty() + !stored.floats().empty() + !stored.ints().empty() > 1) {
    return InvalidArgument("expected only one of data, floats and ints");
  }
  if (!stored.floats().empty()) return Tensor::FromDoubles(type, stored.floats());
  if (stored.ints().empty())
    return Tensor::FromBytes(type, source.inline_data(std::move(*stored.mutable_data())));
  if (IsFloat(type.data_type)) return InvalidArgument("a list of ints cannot fill ", type);
  ABSL_ASSIGN_OR_RETURN(Tensor tensor, Tensor::FromInts(type, stored.ints()));
  for (int64_t value : stored.ints()) {
    if (!Holds(type.data_type, value)) return InvalidArgument(value, " is no ", type.data_type);
  }
  return tensor;
}

absl::StatusOr<Graph> FromProto(v1::Graph& stored, const OperatorRegistry& registry,
                                const GraphSource& source) {
  if (stored.format_version() == 0) return InvalidArgument("the graph has no format_version");
  if (stored.format_version() > kGraphFormatVersion) {
    return Unimplemented("format_version ", stored.format_version(), " is newer than this Quern's ",
                         kGraphFormatVersion);
  }
  return NativeReader(registry, source).Read(stored);
}

absl::StatusOr<Graph> ParseBinaryGraph(std::string_view bytes, const OperatorRegistry& registry,
                                       const GraphSource& source) {
  v1::Graph stored;
  if (!stored.ParseFromString(bytes)) {
    return InvalidArgument("the file is truncated, or no Quern graph");
  }
  return FromProto(stored, registry, source);
}

absl::StatusOr<Graph> ParseTextGraph(std::string_view text, const OperatorRegistry& registry,
                                     const GraphSource& source) {
  // Windows editors start UTF-8 with a byte-order mark.
  absl::ConsumePrefix(&text, "\xEF\xBB\xBF");
  FirstError errors;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  // Bodies nest, and only the binary parser has this limit by default.
  parser.SetRecursionLimit(100);
  v1::Graph stored;
  // Otherwise a comment would run on past a line that ends in a bare carriage return.
  if (!parser.ParseFromString(absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}}), &stored)) {
    return InvalidArgument("not a text graph in UTF-8: ", errors.status.message());
  }
  return FromProto(stored, registry, source);
}

}  // namespace quern
