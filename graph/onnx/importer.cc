#include "graph/onnx/importer.h"

#include <set>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "graph/onnx/lowerings.h"
#include "onnx/onnx_pb.h"
#include "utf8_validity.h"

namespace quern {
namespace {

using onnx_import::FindLowering;
using onnx_import::OnnxNode;

// Before this, operators broadcast by other rules.
constexpr int64_t kOldestOpset = 7;
// Its operators are the IR's own, and Variable, which makes a variable of an initializer.
constexpr std::string_view kQuernDomain = "quern";

absl::StatusOr<DataType> ReadDataType(int number) {
  if (const std::optional<DataType> type = DataTypeFromNumber(number)) return *type;
  const std::string& name = onnx::TensorProto::DataType_Name(number);
  return Unimplemented("unsupported data type ", name.empty() ? absl::StrCat(number) : name);
}

template <typename Field>
absl::StatusOr<Tensor> FromIntField(TensorType type, const Field& field) {
  return Tensor::FromInts(std::move(type), Dims(field.begin(), field.end()));
}

// Takes the data out of `stored`.
absl::StatusOr<Tensor> ReadTensor(onnx::TensorProto& stored) {
  if (stored.data_location() == onnx::TensorProto::EXTERNAL) {
    return Unimplemented("external data is not supported; save the model as one file");
  }
  ABSL_ASSIGN_OR_RETURN(const DataType data_type, ReadDataType(stored.data_type()));
  const TensorType type{data_type, {stored.dims().begin(), stored.dims().end()}};
  if (stored.has_raw_data()) return Tensor::FromBytes(type, std::move(*stored.mutable_raw_data()));
  switch (data_type.storage()) {
    case DataType::kFloat32:
      return Tensor::FromDoubles(type,
                                 Floats(stored.float_data().begin(), stored.float_data().end()));
    case DataType::kFloat64:
      return Tensor::FromDoubles(type, stored.double_data());
    case DataType::kInt64:
      return FromIntField(type, stored.int64_data());
    case DataType::kUint32:
    case DataType::kUint64:
      return FromIntField(type, stored.uint64_data());
    default:
      // Everything narrower, the bits of 16-bit floats included.
      return FromIntField(type, stored.int32_data());
  }
}

absl::StatusOr<TensorType> ReadInputType(const onnx::ValueInfoProto& input) {
  if (!input.type().has_tensor_type()) return Unimplemented("only tensors are supported");
  const onnx::TypeProto::Tensor& tensor = input.type().tensor_type();
  if (!tensor.has_shape()) return Unimplemented("it declares no rank");
  TensorType type;
  ABSL_ASSIGN_OR_RETURN(type.data_type, ReadDataType(tensor.elem_type()));
  for (const onnx::TensorShapeProto::Dimension& dimension : tensor.shape().dim()) {
    type.shape.push_back(dimension.has_dim_value() ? dimension.dim_value() : kOpen);
  }
  return type;
}

absl::StatusOr<OnnxNode::AttributeMap::mapped_type> ReadAttribute(onnx::AttributeProto& stored) {
  switch (stored.type()) {
    case onnx::AttributeProto::INT:
      return Dims{stored.i()};
    case onnx::AttributeProto::INTS:
      return Dims(stored.ints().begin(), stored.ints().end());
    case onnx::AttributeProto::FLOAT:
      return Floats{stored.f()};
    case onnx::AttributeProto::FLOATS:
      return Floats(stored.floats().begin(), stored.floats().end());
    case onnx::AttributeProto::STRING:
      return stored.s();
    case onnx::AttributeProto::TENSOR:
      return ReadTensor(*stored.mutable_t());
    default:
      return Unimplemented("unsupported type ",
                           onnx::AttributeProto::AttributeType_Name(stored.type()));
  }
}

bool IsStandardDomain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

absl::StatusOr<int64_t> ReadOpset(const onnx::ModelProto& model) {
  for (const onnx::OperatorSetIdProto& opset : model.opset_import()) {
    if (opset.domain() == kQuernDomain && opset.version() != 1) {
      return Unimplemented("expected version 1 of the quern domain, got ", opset.version());
    }
  }
  for (const onnx::OperatorSetIdProto& opset : model.opset_import()) {
    if (!IsStandardDomain(opset.domain())) continue;
    if (opset.version() >= kOldestOpset) return opset.version();
    return Unimplemented("expected opset ", kOldestOpset, " or newer, got ", opset.version());
  }
  return InvalidArgument("the model declares no ONNX opset; it may be truncated");
}

const std::string& NodeName(const onnx::NodeProto& node) {
  return node.name().empty() && !node.output().empty() ? node.output(0) : node.name();
}

absl::Status CheckOperators(const onnx::GraphProto& graph, const OperatorRegistry& registry) {
  std::set<std::string> seen;
  std::vector<std::string> missing;
  for (const onnx::NodeProto& node : graph.node()) {
    const bool standard = IsStandardDomain(node.domain());
    if (standard && FindLowering(node.op_type()) != nullptr) continue;
    if (node.domain() == kQuernDomain &&
        (node.op_type() == "Variable" || registry.Find(node.op_type())))
      continue;
    const std::string op = standard ? node.op_type() : node.domain() + "." + node.op_type();
    if (seen.insert(op).second)
      missing.push_back(absl::StrCat(op, " (node '", NodeName(node), "')"));
  }
  if (missing.empty()) return absl::OkStatus();
  return Unimplemented("unsupported operators: ", absl::StrJoin(missing, ", "));
}

// ONNX does not enforce it, but the protocols that will carry these names do.
absl::Status CheckNamesAreText(const onnx::GraphProto& graph) {
  std::vector<std::string_view> names;
  for (const auto& input : graph.input()) names.emplace_back(input.name());
  for (const auto& initializer : graph.initializer()) names.emplace_back(initializer.name());
  for (const onnx::NodeProto& node : graph.node()) {
    names.emplace_back(node.name());
    names.insert(names.end(), node.output().begin(), node.output().end());
  }
  for (std::string_view name : names) {
    if (utf8_range::IsStructurallyValid(name)) continue;
    return InvalidArgument("the name '", absl::CHexEscape(name), "' is not UTF-8");
  }
  return absl::OkStatus();
}

class Importer {
 public:
  Importer(onnx::GraphProto& graph, int64_t opset, const OperatorRegistry& registry)
      : graph_(graph), opset_(opset), builder_(registry) {}

  absl::StatusOr<Graph> Import() && {
    ABSL_RETURN_IF_ERROR(AddInitializersAndInputs());
    std::vector<std::string> outputs;
    for (const onnx::ValueInfoProto& output : graph_.output()) {
      outputs.push_back(output.name());
      used_.insert(output.name());
    }
    std::vector<NodeLinks> links;
    for (const onnx::NodeProto& node : graph_.node()) {
      links.push_back({NodeName(node),
                       {node.input().begin(), node.input().end()},
                       {node.output().begin(), node.output().end()}});
      used_.insert(node.input().begin(), node.input().end());
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<size_t> order, DependencyOrder(links));
    for (size_t index : order) {
      onnx::NodeProto& node = *graph_.mutable_node(static_cast<int>(index));
      ABSL_RETURN_IF_ERROR(AddNode(node)).SetPrepend()
          << ErrorPrefix(NodeName(node), node.op_type());
    }
    return std::move(builder_).Finish(outputs);
  }

 private:
  absl::Status AddInitializersAndInputs() {
    absl::flat_hash_set<std::string_view> initialized;
    for (onnx::TensorProto& stored : *graph_.mutable_initializer()) {
      ABSL_ASSIGN_OR_RETURN(Tensor tensor, ReadTensor(stored),
                            _.SetPrepend() << "initializer '" << stored.name() << "': ");
      ABSL_RETURN_IF_ERROR(builder_.Bind(stored.name(), builder_.AddConstant(std::move(tensor))));
      initialized.insert(stored.name());
    }
    for (const onnx::ValueInfoProto& input : graph_.input()) {
      // Older exporters list every weight as an input too.
      if (initialized.contains(input.name())) continue;
      ABSL_ASSIGN_OR_RETURN(TensorType type, ReadInputType(input),
                            _.SetPrepend() << "input '" << input.name() << "': ");
      ABSL_RETURN_IF_ERROR(builder_.AddInput(input.name(), std::move(type)));
    }
    return absl::OkStatus();
  }

  absl::Status AddNode(onnx::NodeProto& stored) {
    if (stored.output().empty()) return InvalidArgument("it has no output");
    std::vector<std::optional<ValueId>> inputs;
    for (const std::string& name : stored.input()) {
      std::optional<ValueId>& input = inputs.emplace_back();
      if (name.empty()) continue;
      ABSL_ASSIGN_OR_RETURN(input, builder_.Find(name));
    }
    OnnxNode::AttributeMap attributes;
    for (onnx::AttributeProto& attribute : *stored.mutable_attribute()) {
      ABSL_ASSIGN_OR_RETURN(attributes[attribute.name()], ReadAttribute(attribute),
                            _.SetPrepend() << "attribute '" << attribute.name() << "': ");
    }
    OnnxNode node(builder_, NodeName(stored), opset_, std::move(inputs), std::move(attributes));
    if (stored.op_type() == "Variable") return AddVariable(stored.output(0), node);
    const std::vector<ValueId> outputs =
        stored.domain() == kQuernDomain
            ? node.EmitAll(stored.op_type(), node.Inputs(), node.TakeAttributes())
            : std::vector{(*FindLowering(stored.op_type()))(node)};
    ABSL_RETURN_IF_ERROR(node.Finish());
    for (int i = 0; i < stored.output_size(); ++i) {
      const std::string& name = stored.output(i);
      if (i > 0 && (name.empty() || !used_.contains(name))) continue;
      if (i >= std::ssize(outputs))
        return Unimplemented("its output ", i, ", '", name, "', is not supported");
      ABSL_RETURN_IF_ERROR(builder_.Bind(name, outputs[i]));
    }
    return absl::OkStatus();
  }

  static absl::Status AddVariable(const std::string& name, OnnxNode& node) {
    const std::optional<Tensor> initial = node.Constant(node.Input(0));
    if (!initial) return InvalidArgument("expected a constant as its initial value");
    node.EmitVariable(name, *initial);
    return node.Finish();
  }

  onnx::GraphProto& graph_;
  const int64_t opset_;
  GraphBuilder builder_;
  absl::flat_hash_set<std::string_view> used_;
};

}  // namespace

absl::StatusOr<Graph> ImportOnnx(std::string_view bytes, const OperatorRegistry& registry) {
  onnx::ModelProto model;
  if (!model.ParseFromString(bytes) || !model.has_graph()) {
    return InvalidArgument("these ", bytes.size(), " bytes are truncated, or no ONNX model");
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t opset, ReadOpset(model));
  ABSL_RETURN_IF_ERROR(CheckNamesAreText(model.graph()));
  ABSL_RETURN_IF_ERROR(CheckOperators(model.graph(), registry));
  return Importer(*model.mutable_graph(), opset, registry).Import();
}

}  // namespace quern
