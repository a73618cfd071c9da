#include "graph/passes/pipeline.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "graph/ir/control_flow.h"

namespace quern {
namespace {

constexpr Pass kRemoveDeadNodes{"remove-dead-nodes", RemoveDeadNodes},
    kFoldConstants{"fold-constants", FoldConstants},
    kMergeCommonNodes{"merge-common-nodes", MergeCommonNodes},
    kUseFloat16{"use-float16", UseFloat16}, kUseFloat32{"use-float32", UseFloat32},
    kUseFloat32Throughout{"use-float32-throughout", UseFloat32Throughout},
    kNarrowWeights{"narrow-weights", NarrowWeights};

constexpr Pass kSimplifications[] = {
    kFoldConstants,
    kMergeCommonNodes,
    kRemoveDeadNodes,
    {"fold-batch-normalization", FoldBatchNormalization},
    {"recognize-activations", RecognizeActivations},
    {"fold-padding", FoldPadding},
    {"recognize-bags", RecognizeBags},
    {"skip-reinterpretations", SkipReinterpretations},
    {"fold-scales", FoldScales},
    kRemoveDeadNodes,
};
constexpr Pass kRecognition[] = {
    {"flush-subnormal-biases", FlushSubnormalBiases},
    {"recognize-log-softmax", RecognizeLogSoftmax},
    {"recognize-blocks", RecognizeBlocks},
    {"recognize-rotations", RecognizeRotations},
    {"recognize-shared-heads", RecognizeSharedHeads},
    {"recognize-lookups", RecognizeLookups},
    {"pool-quantized", PoolQuantized},
    {"spell-out-blocks", SpellOutBlocks},
    kRemoveDeadNodes,
};

PassNames AllPassNames() {
  PassNames names;
  for (const Pass& pass : {kUseFloat16, kUseFloat32, kUseFloat32Throughout, kNarrowWeights})
    names.emplace(pass.name);
  for (const Pass& pass : kSimplifications) names.emplace(pass.name);
  for (const Pass& pass : kRecognition) names.emplace(pass.name);
  return names;
}

// Runs one of the passes that change types, and converts the weights once.
absl::Status ChangePrecision(const Pipeline& pipeline, const Pass& pass, Graph& graph,
                             const PassContext& context) {
  const size_t values = graph.values.size();
  ABSL_RETURN_IF_ERROR(pipeline.RunPasses({{pass}}, graph, context));
  if (graph.values.size() == values) return absl::OkStatus();
  if (pipeline.optimize) {
    ABSL_RETURN_IF_ERROR(pipeline.RunPasses({{kMergeCommonNodes}}, graph, context));
  }
  return pipeline.RunPasses({{kRemoveDeadNodes, kFoldConstants, kRemoveDeadNodes}}, graph, context);
}

absl::Status RunOnNodes(const Pipeline& pipeline, Graph& graph, const PassContext& context) {
  using enum Pipeline::Floats;
  // This decides results, so it does not depend on `optimize`, and precedes constant folding.
  if (pipeline.floats == kFloat32) {
    ABSL_RETURN_IF_ERROR(pipeline.RunPasses({{kUseFloat32}}, graph, context));
  }
  ABSL_RETURN_IF_ERROR(pipeline.RunPasses({{kRemoveDeadNodes}}, graph, context));
  if (pipeline.optimize) {
    ABSL_RETURN_IF_ERROR(pipeline.RunPasses(kSimplifications, graph, context));
  }
  if (pipeline.optimize && pipeline.floats == kFloat32) {
    ABSL_RETURN_IF_ERROR(ChangePrecision(pipeline, kUseFloat32Throughout, graph, context));
  }
  if (pipeline.optimize) {
    ABSL_RETURN_IF_ERROR(pipeline.RunPasses(kRecognition, graph, context));
  }
  // Its conversions would have hidden attention and the normalizations.
  if (pipeline.floats == kFloat16) {
    ABSL_RETURN_IF_ERROR(ChangePrecision(pipeline, kUseFloat16, graph, context));
  }
  return pipeline.optimize ? ChangePrecision(pipeline, kNarrowWeights, graph, context)
                           : absl::OkStatus();
}

void KeepConstants(Graph& graph, const PassContext& context) {
  // The originals stay alive meanwhile, so that no other takes the address of one.
  absl::flat_hash_map<const Tensor::Storage*, std::pair<Tensor, Tensor>> kept;
  for (Value& value : graph.values) {
    if (!value.constant) continue;
    const Tensor::Storage* storage = &value.constant->storage();
    if (!kept.contains(storage))
      kept.try_emplace(storage, *value.constant, context.keep(*value.constant));
    value.constant = kept.at(storage).second.Reinterpreted(value.type);
  }
}

// Tells a body what has become known of the values that it reads from around it, which are its
// inputs from `first_captured` on. Returns the arguments that it still takes.
std::vector<ValueId> Inform(Graph& body, const Graph& outer, std::span<const ValueId> arguments,
                            size_t first_captured) {
  std::vector<ValueId> inputs, still_taken;
  for (size_t i = 0; i < arguments.size(); ++i) {
    Value& parameter = body.values[body.inputs[i]];
    const Value& argument = outer.values[arguments[i]];
    if (i >= first_captured && parameter.form.is_plain()) {
      parameter.type = argument.type;
      parameter.constant = argument.constant;
    }
    if (parameter.constant) continue;
    inputs.push_back(body.inputs[i]);
    still_taken.push_back(arguments[i]);
  }
  body.inputs = std::move(inputs);
  return still_taken;
}

absl::Status RunOnBodies(const Pipeline& pipeline, const Graph& outer, Node& node,
                         const PassContext& context) {
  const bool is_loop = node.op->host_action == HostAction::kLoop;
  std::vector<ValueId> inputs(node.inputs.begin(), node.inputs.begin() + (is_loop ? 0 : 1));
  std::vector<Body> bodies;
  for (size_t i = 0; i < node.bodies.size(); ++i) {
    Graph body = *node.bodies[i];
    const std::vector<ValueId> arguments = Inform(
        body, outer, std::span(node.inputs).subspan(node.FirstInputOf(i), body.inputs.size()),
        is_loop ? 2 + node.attributes.Int("carried") : 0);
    absl::Status status = InferNodes(body);
    if (status.ok() && body.failure.ok()) status = pipeline.Run(body, context);
    if (!status.ok() && (is_loop || !IsGraphsFault(status))) return status;
    bodies.push_back(status.ok() ? std::make_shared<const Graph>(std::move(body))
                                 : FailingBranch(i == 0, status));
    if (status.ok()) inputs.insert(inputs.end(), arguments.begin(), arguments.end());
  }
  node.inputs = std::move(inputs);
  node.bodies = std::move(bodies);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PassNames> ParsePassNames(std::string_view text) {
  PassNames all = AllPassNames();
  if (text == "all") return all;
  PassNames names;
  for (std::string_view name : absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    if (!all.contains(name))
      return InvalidArgument("expected some of the passes ", absl::StrJoin(all, ", "), ", got '",
                             name, "'");
    names.emplace(name);
  }
  return names;
}

absl::Status Pipeline::RunPasses(std::span<const Pass> passes, Graph& graph,
                                 const PassContext& context) const {
  for (const Pass& pass : passes) {
    if (disabled.contains(pass.name)) continue;
    ABSL_ASSIGN_OR_RETURN(const bool changed, pass.run(graph, context));
    if (after_pass) after_pass(pass.name, graph);
    if (!changed) continue;
    ABSL_RETURN_IF_ERROR(Verify(graph)).SetPrepend()
        << "pass " << pass.name << " broke the graph: ";
  }
  return absl::OkStatus();
}

absl::Status Pipeline::Run(Graph& graph, const PassContext& context) const {
  ABSL_RETURN_IF_ERROR(RunOnNodes(*this, graph, context));
  KeepConstants(graph, context);
  if (std::ranges::all_of(graph.nodes, [](const Node& node) { return node.bodies.empty(); }))
    return absl::OkStatus();
  // In order, since what one body turns out to give is what a later one is told.
  for (Node& node : graph.nodes) {
    absl::Status status =
        node.bodies.empty() ? absl::OkStatus() : RunOnBodies(*this, graph, node, context);
    if (status.ok()) status = InferNode(graph, node);
    ABSL_RETURN_IF_ERROR(status).SetPrepend() << ErrorPrefix(node.name, node.op->name);
  }
  return RunPasses({{kRemoveDeadNodes}}, graph, context);
}

}  // namespace quern
