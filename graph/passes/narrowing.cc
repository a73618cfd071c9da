#include "graph/passes/passes.h"

namespace quern {

absl::Status InferNodes(Graph& graph) {
  for (Node& node : graph.nodes)
    ABSL_RETURN_IF_ERROR(InferNode(graph, node)).SetPrepend()
        << ErrorPrefix(node.name, node.op->name);
  return absl::OkStatus();
}

absl::StatusOr<Graph> Narrow(Graph graph, std::span<const Dims> input_shapes) {
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    Value& input = graph.values[graph.inputs[i]];
    if (input.form.tensors == Form::Tensors::kAny) continue;
    const Dims& shape = input_shapes[i];
    if (!Compatible(input.type.shape, shape)) {
      return InvalidArgument("input '", input.name, "': expected shape ",
                             ToString(input.type.shape), ", got ", ToString(shape));
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != kOpen) input.type.shape[axis] = shape[axis];
    }
    ABSL_RETURN_IF_ERROR(CheckShape(input.type.shape)).SetPrepend()
        << "input '" << input.name << "': ";
  }
  ABSL_RETURN_IF_ERROR(InferNodes(graph));
  return graph;
}

}  // namespace quern
