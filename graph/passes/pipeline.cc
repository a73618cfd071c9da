#include <utility>

#include "graph/passes/passes.h"

namespace quern {

absl::Status RunPasses(std::span<const Pass> passes, Graph& graph, const PassContext& context) {
  for (const Pass& pass : passes) {
    ABSL_ASSIGN_OR_RETURN(const bool changed, pass.run(graph, context));
    if (!changed) continue;
    ABSL_RETURN_IF_ERROR(Verify(graph)).SetPrepend()
        << "pass " << pass.name << " broke the graph: ";
  }
  return absl::OkStatus();
}

absl::Status Optimize(Graph& graph, const PassContext& context) {
  static constexpr Pass kPasses[] = {
      kRemoveDeadNodes,
      {"fold-constants", FoldConstants},
      {"merge-common-nodes", MergeCommonNodes},
      kRemoveDeadNodes,
      {"fold-batch-normalization", FoldBatchNormalization},
      kRemoveDeadNodes,
  };
  return RunPasses(kPasses, graph, context);
}

absl::Status LowerPrecision(Graph& graph, const PassContext& context) {
  static constexpr Pass kPasses[] = {
      {"use-float16", UseFloat16},
      kRemoveDeadNodes,
      {"fold-constants", FoldConstants},
      kRemoveDeadNodes,
  };
  return RunPasses(kPasses, graph, context);
}

absl::Status InferNodes(Graph& graph) {
  for (Node& node : graph.nodes) {
    ABSL_RETURN_IF_ERROR(InferNode(graph, node)).SetPrepend()
        << ErrorPrefix(node.name, node.op->name);
  }
  return absl::OkStatus();
}

absl::StatusOr<Graph> Narrow(Graph graph, std::span<const Dims> input_shapes) {
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    Value& input = graph.values[graph.inputs[i]];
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

absl::StatusOr<Graph> Specialize(Graph graph, std::span<const Dims> input_shapes,
                                 const OperatorRegistry& registry) {
  ABSL_ASSIGN_OR_RETURN(graph, Narrow(std::move(graph), input_shapes));
  for (ValueId id : graph.inputs) {
    const Value& input = graph.values[id];
    if (IsStatic(input.type.shape)) continue;
    return InvalidArgument("input '", input.name, "': expected every extent to be given, got ",
                           ToString(input.type.shape));
  }
  for (const Node& node : graph.nodes) {
    if (node.op->has_data_dependent_shape || IsStatic(graph.values[node.output].type.shape))
      continue;
    return InvalidArgument(ErrorPrefix(node.name, node.op->name),
                           "its shape depends on the data of an input, which only a request gives");
  }
  ABSL_RETURN_IF_ERROR(RunPasses({&kRemoveDeadNodes, 1}, graph, {registry}));
  return graph;
}

}  // namespace quern
