#include "absl/container/flat_hash_map.h"
#include "graph/serialization/native.h"
#include "proto/graph.pb.h"

namespace quern {
namespace {

template <typename Stored>
void WriteType(const TensorType& type, Stored& stored) {
  stored.set_data_type(static_cast<v1::DataType>(type.data_type.storage()));
  stored.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
  if (!type.data_type.quantized()) return;
  stored.mutable_quantization()->set_scale(type.data_type.scale());
  stored.mutable_quantization()->set_zero_point(type.data_type.zero_point());
}

void WriteAttribute(const AttributeValue& value, v1::Attribute& stored) {
  if (const auto* ints = std::get_if<Dims>(&value))
    stored.mutable_ints()->Assign(ints->begin(), ints->end());
  if (const auto* floats = std::get_if<Floats>(&value))
    stored.mutable_floats()->Assign(floats->begin(), floats->end());
  if (const auto* text = std::get_if<std::string>(&value)) stored.set_text(*text);
}

class NativeWriter {
 public:
  v1::Graph Write(const Graph& graph) && {
    Names names(graph.values.size());
    // Those that users address keep theirs.
    for (ValueId id : graph.inputs) NameOf(graph, id, names);
    for (ValueId id : graph.outputs) NameOf(graph, id, names);
    v1::Graph stored;
    stored.set_format_version(kGraphFormatVersion);
    for (const auto& [id, initial] : graph.variables)
      *stored.add_variables() = ToProto(NameOf(graph, id, names), initial.type(), initial.bytes());
    for (ValueId id : graph.inputs) WriteInput(graph, id, names[id], *stored.add_inputs());
    for (ValueId id : graph.outputs) {
      if (!graph.values[id].form.is_unknown()) continue;
      v1::GraphInput& output = *stored.add_declared_outputs();
      output.set_name(names[id]);
      WriteType(graph.values[id].type, output);
    }
    for (const auto& [key, value] : graph.properties) {
      v1::Property& property = *stored.add_properties();
      property.set_key(key);
      property.set_value(value);
    }
    WriteContent(graph, names, stored);
    return stored;
  }

 private:
  // For each value of one graph. Empty until it has been given one.
  using Names = std::vector<std::string>;

  // Importers and passes make values whose names are empty or repeated.
  const std::string& NameOf(const Graph& graph, ValueId id, Names& names) {
    if (!names[id].empty()) return names[id];
    const std::string& wanted = graph.values[id].name;
    names[id] = wanted;
    while (!uses_.try_emplace(names[id], 1).second)
      names[id] = absl::StrCat(wanted, "#", ++uses_[wanted]);
    return names[id];
  }

  static void WriteInput(const Graph& graph, ValueId id, const std::string& name,
                         v1::GraphInput& stored) {
    const auto& [axis_names, default_value] = graph.TraitsOf(id);
    stored.set_name(name);
    WriteType(graph.values[id].type, stored);
    if (!std::ranges::all_of(axis_names, &std::string::empty))
      stored.mutable_axis_names()->Assign(axis_names.begin(), axis_names.end());
    stored.set_any_rank(graph.values[id].form.tensors == Form::Tensors::kAny);
    stored.set_optional(graph.MayBeLeftOut(id));
    if (default_value)
      *stored.mutable_default_value() = ToProto("", default_value->type(), default_value->bytes());
  }

  // `captured` names the last of the body's inputs, which it reads from around it.
  void WriteBody(const Graph& body, std::span<const std::string> captured, v1::Body& stored) {
    stored.set_failure(body.failure.message());
    Names names(body.values.size());
    const size_t own = body.inputs.size() - captured.size();
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      if (i >= own) names[body.inputs[i]] = captured[i - own];
      if (i < own) stored.add_inputs(NameOf(body, body.inputs[i], names));
    }
    WriteContent(body, names, stored);
  }

  void WriteNode(const Graph& graph, const Node& node, Names& names, v1::Node& stored) {
    stored.set_name(node.name);
    stored.set_op(node.op->name);
    stored.set_version(node.op->version);
    Names inputs;
    for (ValueId input : node.inputs) inputs.push_back(NameOf(graph, input, names));
    for (ValueId output : node.outputs) stored.add_outputs(NameOf(graph, output, names));
    if (node.source) stored.set_onnx(node.source->onnx);
    const size_t own = node.bodies.empty() ? inputs.size()
                       : node.op->host_action == HostAction::kLoop
                           ? 2 + node.attributes.Int("carried")
                           : 1;
    stored.mutable_inputs()->Assign(inputs.begin(), inputs.begin() + static_cast<ptrdiff_t>(own));
    for (size_t i = 0; i < node.bodies.size(); ++i) {
      const size_t first = node.FirstInputOf(i), end = first + node.bodies[i]->inputs.size();
      WriteBody(*node.bodies[i], std::span(inputs).first(end).subspan(std::max(first, own)),
                *stored.add_bodies());
    }
    if (!node.bodies.empty()) return;
    for (const auto& [name, value] : node.attributes) {
      v1::Attribute& attribute = *stored.add_attributes();
      attribute.set_name(name);
      WriteAttribute(value, attribute);
    }
  }

  // Into a v1::Graph or a v1::Body.
  template <typename Stored>
  void WriteContent(const Graph& graph, Names& names, Stored& stored) {
    for (ValueId id = 0; id < std::ssize(names); ++id) {
      if (const std::optional<Tensor>& constant = graph.values[id].constant) {
        *stored.add_constants() =
            ToProto(NameOf(graph, id, names), constant->type(), constant->bytes());
      }
    }
    for (const Node& node : graph.nodes) {
      if (!graph.values[node.output()].constant) WriteNode(graph, node, names, *stored.add_nodes());
    }
    for (ValueId id : graph.outputs) stored.add_outputs(NameOf(graph, id, names));
  }

  // For each name in use, the last number appended to it.
  absl::flat_hash_map<std::string, int> uses_ = {{"", 1}};
};

}  // namespace

v1::Constant ToProto(std::string_view name, const TensorType& type, std::string_view data) {
  v1::Constant stored;
  stored.set_name(name);
  WriteType(type, stored);
  stored.set_data(data);
  return stored;
}

v1::Graph ToProto(const Graph& graph) { return NativeWriter().Write(graph); }

}  // namespace quern
