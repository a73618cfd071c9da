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

// Importers and passes make values whose names are empty or repeated. Those that users address
// keep theirs.
std::vector<std::string> UniqueNames(const Graph& graph) {
  std::vector<std::string> names(graph.values.size());
  absl::flat_hash_map<std::string, int> uses = {{"", 1}};
  const auto assign = [&](ValueId id) {
    if (!names[id].empty()) return;
    const std::string& wanted = graph.values[id].name;
    names[id] = wanted;
    while (!uses.try_emplace(names[id], 1).second)
      names[id] = absl::StrCat(wanted, "#", ++uses[wanted]);
  };
  for (ValueId id : graph.inputs) assign(id);
  for (ValueId id : graph.outputs) assign(id);
  for (const Variable& variable : graph.variables) assign(variable.value);
  for (ValueId id = 0; id < std::ssize(names); ++id) assign(id);
  return names;
}

}  // namespace

v1::Constant ToProto(std::string_view name, const TensorType& type, std::string_view data) {
  v1::Constant stored;
  stored.set_name(name);
  WriteType(type, stored);
  stored.set_data(data);
  return stored;
}

v1::Graph ToProto(const Graph& graph) {
  const std::vector<std::string> names = UniqueNames(graph);
  v1::Graph stored;
  stored.set_format_version(kGraphFormatVersion);
  for (ValueId id : graph.inputs) {
    v1::GraphInput& input = *stored.add_inputs();
    input.set_name(names[id]);
    WriteType(graph.values[id].type, input);
  }
  for (const auto& [id, initial] : graph.variables) {
    *stored.add_variables() = ToProto(names[id], initial.type(), initial.bytes());
  }
  for (size_t id = 0; id < names.size(); ++id) {
    if (const std::optional<Tensor>& constant = graph.values[id].constant) {
      *stored.add_constants() = ToProto(names[id], constant->type(), constant->bytes());
    }
  }
  for (const Node& node : graph.nodes) {
    if (graph.values[node.output].constant) continue;
    v1::Node& written = *stored.add_nodes();
    written.set_name(node.name);
    written.set_op(node.op->name);
    written.set_version(node.op->version);
    for (ValueId input : node.inputs) written.add_inputs(names[input]);
    written.add_outputs(names[node.output]);
    for (const auto& [name, value] : node.attributes) {
      v1::Attribute& attribute = *written.add_attributes();
      attribute.set_name(name);
      WriteAttribute(value, attribute);
    }
  }
  for (ValueId id : graph.outputs) stored.add_outputs(names[id]);
  return stored;
}

}  // namespace quern
