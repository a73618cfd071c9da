#include "graph/passes/passes.h"

namespace quern {
namespace {

constexpr Pass kRemoveDeadNodes{"remove-dead-nodes", RemoveDeadNodes};

}  // namespace

absl::Status RunPasses(std::span<const Pass> passes, Graph& graph,
                       const OperatorRegistry& registry) {
  for (const Pass& pass : passes) {
    ABSL_ASSIGN_OR_RETURN(const bool changed, pass.run(graph, registry));
    if (!changed) continue;
    ABSL_RETURN_IF_ERROR(Verify(graph)).SetPrepend()
        << "pass " << pass.name << " broke the graph: ";
  }
  return absl::OkStatus();
}

absl::Status Optimize(Graph& graph, const OperatorRegistry& registry) {
  static constexpr Pass kPasses[] = {
      kRemoveDeadNodes,
      {"fold-batch-normalization", FoldBatchNormalization},
      kRemoveDeadNodes,
  };
  return RunPasses(kPasses, graph, registry);
}

absl::StatusOr<Graph> Narrow(const Graph& graph, std::span<const Dims> input_shapes) {
  Graph result = graph;
  for (size_t i = 0; i < result.inputs.size(); ++i) {
    Value& input = result.values[result.inputs[i]];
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
  for (Node& node : result.nodes) {
    ABSL_RETURN_IF_ERROR(InferNode(result, node)).SetPrepend()
        << ErrorPrefix(node.name, node.op->name);
  }
  return result;
}

absl::StatusOr<Graph> Specialize(const Graph& graph, std::span<const Dims> input_shapes,
                                 const OperatorRegistry& registry) {
  ABSL_ASSIGN_OR_RETURN(Graph result, Narrow(graph, input_shapes));
  for (ValueId id : result.inputs) {
    const Value& input = result.values[id];
    if (IsStatic(input.type.shape)) continue;
    return InvalidArgument("input '", input.name, "': expected every extent to be given, got ",
                           ToString(input.type.shape));
  }
  for (const Node& node : result.nodes) {
    if (IsStatic(result.values[node.output].type.shape)) continue;
    return Unimplemented(ErrorPrefix(node.name, node.op->name),
                         "its shape depends on data that is not known before the run");
  }
  ABSL_RETURN_IF_ERROR(RunPasses({&kRemoveDeadNodes, 1}, result, registry));
  return result;
}

}  // namespace quern
