#include "graph/serialization/native.h"

#include <utility>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"
#include "graph/ir/graph_builder.h"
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
absl::StatusOr<Tensor> ReadInitialValue(v1::Constant& stored, int64_t& allowance) {
  ABSL_ASSIGN_OR_RETURN(const TensorType type, ReadType(stored));
  const bool implicit = stored.data().empty() && stored.floats().empty() && stored.ints().empty() &&
                        IsStatic(type.shape) && CheckShape(type.shape).ok() &&
                        type.bytes() <= allowance;
  if (!implicit) return FromProto(stored);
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

absl::Status AddNode(const v1::Node& stored, const OperatorRegistry& registry,
                     GraphBuilder& builder) {
  const Operator* op = registry.Find(stored.op());
  if (op == nullptr) return Unimplemented("unknown operator");
  std::vector<ValueId> inputs;
  for (const std::string& name : stored.inputs()) {
    ABSL_ASSIGN_OR_RETURN(inputs.emplace_back(), builder.Find(name));
  }
  ABSL_ASSIGN_OR_RETURN(Attributes attributes, ReadAttributes(stored));
  ABSL_RETURN_IF_ERROR(registry.UpgradeNode(*op, std::max(stored.version(), 1U), attributes));
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<ValueId> outputs,
      builder.AddNode(NodeName(stored), stored.op(), inputs, std::move(attributes)));
  if (stored.outputs().empty() || stored.outputs_size() > std::ssize(outputs)) {
    return InvalidArgument("expected ", outputs.size(), " outputs, got ", stored.outputs_size());
  }
  for (int i = 0; i < stored.outputs_size(); ++i)
    ABSL_RETURN_IF_ERROR(builder.Bind(stored.outputs(i), outputs[i]));
  return absl::OkStatus();
}

class FirstError : public google::protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, int column, absl::string_view message) override {
    status.Update(InvalidArgument("line ", line + 1, ", column ", column + 1, ": ", message));
  }
  absl::Status status;
};

}  // namespace

absl::StatusOr<Tensor> FromProto(v1::Constant& stored) {
  ABSL_ASSIGN_OR_RETURN(TensorType type, ReadType(stored));
  if (!stored.data().empty() + !stored.floats().empty() + !stored.ints().empty() > 1) {
    return InvalidArgument("expected only one of data, floats and ints");
  }
  if (!stored.floats().empty()) return Tensor::FromDoubles(type, stored.floats());
  if (stored.ints().empty()) return Tensor::FromBytes(type, std::move(*stored.mutable_data()));
  if (IsFloat(type.data_type)) return InvalidArgument("a list of ints cannot fill ", type);
  ABSL_ASSIGN_OR_RETURN(Tensor tensor, Tensor::FromInts(type, stored.ints()));
  for (int64_t value : stored.ints()) {
    if (!Holds(type.data_type, value)) return InvalidArgument(value, " is no ", type.data_type);
  }
  return tensor;
}

absl::StatusOr<Graph> FromProto(v1::Graph& stored, const OperatorRegistry& registry) {
  if (stored.format_version() == 0) return InvalidArgument("the graph has no format_version");
  if (stored.format_version() > kGraphFormatVersion) {
    return Unimplemented("format_version ", stored.format_version(), " is newer than this Quern's ",
                         kGraphFormatVersion);
  }
  GraphBuilder builder(registry);
  for (const v1::GraphInput& input : stored.inputs()) {
    ABSL_ASSIGN_OR_RETURN(TensorType type, ReadType(input),
                          _.SetPrepend() << "input '" << input.name() << "': ");
    ABSL_RETURN_IF_ERROR(builder.AddInput(input.name(), std::move(type)));
  }
  for (v1::Constant& constant : *stored.mutable_constants()) {
    ABSL_ASSIGN_OR_RETURN(Tensor tensor, FromProto(constant),
                          _.SetPrepend() << "constant '" << constant.name() << "': ");
    ABSL_RETURN_IF_ERROR(builder.Bind(constant.name(), builder.AddConstant(std::move(tensor))));
  }
  // Or else a few bytes could ask for any amount of memory.
  int64_t implicit_bytes = 16 << 20;
  for (v1::Constant& variable : *stored.mutable_variables()) {
    ABSL_ASSIGN_OR_RETURN(Tensor initial, ReadInitialValue(variable, implicit_bytes),
                          _.SetPrepend() << "variable '" << variable.name() << "': ");
    ABSL_RETURN_IF_ERROR(builder.AddVariable(variable.name(), std::move(initial)).status());
  }
  std::vector<NodeLinks> links;
  for (const v1::Node& node : stored.nodes()) {
    links.push_back({NodeName(node),
                     {node.inputs().begin(), node.inputs().end()},
                     {node.outputs().begin(), node.outputs().end()}});
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<size_t> order, DependencyOrder(links));
  for (size_t index : order) {
    const v1::Node& node = stored.nodes(static_cast<int>(index));
    ABSL_RETURN_IF_ERROR(AddNode(node, registry, builder)).SetPrepend()
        << ErrorPrefix(NodeName(node), node.op());
  }
  return std::move(builder).Finish({stored.outputs().begin(), stored.outputs().end()});
}

absl::StatusOr<Graph> ParseBinaryGraph(std::string_view bytes, const OperatorRegistry& registry) {
  v1::Graph stored;
  if (!stored.ParseFromString(bytes)) {
    return InvalidArgument("these ", bytes.size(), " bytes are truncated, or no Quern graph");
  }
  return FromProto(stored, registry);
}

absl::StatusOr<Graph> ParseTextGraph(std::string_view text, const OperatorRegistry& registry) {
  // Windows editors start UTF-8 with a byte-order mark.
  absl::ConsumePrefix(&text, "\xEF\xBB\xBF");
  FirstError errors;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  v1::Graph stored;
  // Otherwise a comment would run on past a line that ends in a bare carriage return.
  if (!parser.ParseFromString(absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}}), &stored)) {
    return InvalidArgument("not a text graph in UTF-8: ", errors.status.message());
  }
  return FromProto(stored, registry);
}

}  // namespace quern
