#include <utility>

#include "absl/container/flat_hash_map.h"
#include "graph/passes/passes.h"

namespace quern {
namespace {

absl::Status InferNamed(Graph& graph, Node& node) {
  ABSL_RETURN_IF_ERROR(InferNode(graph, node)).SetPrepend()
      << ErrorPrefix(node.name, node.op->name);
  return absl::OkStatus();
}

}  // namespace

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
      {"recognize-activations", RecognizeActivations},
      {"fold-padding", FoldPadding},
      {"skip-reinterpretations", SkipReinterpretations},
      kRemoveDeadNodes,
  };
  return RunPasses(kPasses, graph, context);
}

absl::Status OptimizeForCpu(Graph& graph, const PassContext& context) {
  ABSL_RETURN_IF_ERROR(
      ChangePrecision({"use-float32-throughout", UseFloat32Throughout}, graph, context));
  static constexpr Pass kPasses[] = {{"recognize-blocks", RecognizeBlocks}, kRemoveDeadNodes};
  return RunPasses(kPasses, graph, context);
}

absl::Status ChangePrecision(const Pass& pass, Graph& graph, const PassContext& context) {
  const size_t values = graph.values.size();
  ABSL_RETURN_IF_ERROR(RunPasses({&pass, 1}, graph, context));
  if (graph.values.size() == values) return absl::OkStatus();
  static constexpr Pass kPasses[] = {
      kRemoveDeadNodes,
      {"fold-constants", FoldConstants},
      kRemoveDeadNodes,
  };
  return RunPasses(kPasses, graph, context);
}

absl::Status InferNodes(Graph& graph) {
  // A failure matters only once it is clear that no branch leaves it behind.
  absl::flat_hash_map<ValueId, absl::Status> failures;
  for (Node& node : graph.nodes) {
    absl::Status status;
    if (!failures.empty()) {
      if (node.op->is_branch && !failures.contains(node.inputs[2])) TakeBranch(graph, node);
      for (ValueId input : node.inputs) {
        if (const auto failed = failures.find(input); failed != failures.end())
          status.Update(failed->second);
      }
    }
    if (status.ok()) status = InferNamed(graph, node);
    if (status.ok()) continue;
    if (node.op->has_side_effects) return status;
    failures[node.output] = status;
  }
  for (ValueId output : graph.outputs) {
    if (failures.contains(output)) return failures[output];
  }
  std::erase_if(graph.nodes, [&](const Node& node) { return failures.contains(node.output); });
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
  ABSL_RETURN_IF_ERROR(RemoveDeadNodes(graph, {registry}).status());
  const auto is_known = [&](ValueId id) { return graph.values[id].constant.has_value(); };
  for (const Node& node : graph.nodes) {
    if (std::ranges::all_of(node.shape_inputs(), is_known)) continue;
    return InvalidArgument(ErrorPrefix(node.name, node.op->name),
                           "its shape depends on the data of an input, which only a request gives");
  }
  return graph;
}

}  // namespace quern
