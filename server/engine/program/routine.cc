#include "server/engine/program/routine.h"

#include "graph/onnx/importer.h"
#include "server/engine/program/optimization.h"

namespace quern {

Routine::Routine(const std::shared_ptr<PlanContext>& context, const Graph& graph, int depth)
    : failure(graph.failure), input_count(graph.inputs.size()) {
  StagedGraph staged = SplitIntoStages(graph);
  slot_count = staged.slot_count;
  for (auto& [slot, constant] : staged.constants) constants.emplace_back(slot, std::move(constant));
  result_slots = std::move(staged.result_slots);
  updated_variables = std::move(staged.updated_variables);
  for (auto& [work, slots] : staged.parts) {
    Part& part = parts.emplace_back(std::move(slots));
    if (Stage* stage = std::get_if<Stage>(&work)) {
      part.plans = std::make_shared<PlanCache>(context, std::move(stage->graph));
      part.decides_shape = std::move(stage->decides_shape);
      continue;
    }
    part.host = std::make_shared<const HostNode>(std::get<HostNode>(std::move(work)));
    for (const Body& body : part.host->node.bodies)
      part.bodies.emplace_back(context, *body, depth + 1);
    if (part.host->node.source)
      part.variants = std::make_shared<Variants>(context, part.host, depth + 1);
  }
}

void Routine::VisitStages(const std::function<void(PlanCache&)>& visit) const {
  for (const Part& part : parts) {
    if (part.plans) visit(*part.plans);
    for (const Routine& body : part.bodies) body.VisitStages(visit);
    if (part.variants) part.variants->VisitStages(visit);
  }
}

ValueType Variants::TypeOf(const Value& declared, const Datum& given) const {
  const bool is_exact = node_->node.attributes.Int("exact") != 0;
  if (!declared.form.is_unknown() && !(is_exact && declared.form.is_plain()))
    return declared.full_type();
  if (given.is_sequence()) return {.form = {Form::Tensors::kAny, /*is_sequence=*/true}};
  if (!given.is_tensor()) return {.form = {.tensors = Form::Tensors::kNone, .is_optional = true}};
  ValueType type{given.type()};
  if (!is_exact) std::ranges::fill(type.tensor.shape, kOpen);
  return type;
}

absl::StatusOr<Variants::Variant> Variants::Lower(std::vector<ValueType> types) const {
  // Each level takes some of the stack.
  constexpr int kMaxDepth = 256;
  if (depth_ > kMaxDepth) {
    return absl::ResourceExhaustedError(
        absl::StrCat("more than ", kMaxDepth, " ranks in a row depend on the request"));
  }
  std::vector<Value> inputs = node_->inputs;
  for (size_t i = 0; i < inputs.size(); ++i)
    std::tie(inputs[i].type, inputs[i].form) = std::tie(types[i].tensor, types[i].form);
  Engine& engine = context_->engine;
  ABSL_ASSIGN_OR_RETURN(Graph graph,
                        LowerDeferred(*node_->node.source, inputs, engine.operators()));
  if (graph.outputs.size() != node_->outputs.size() || !graph.variables.empty())
    return InvalidArgument("expected its source to have ", node_->outputs.size(),
                           " outputs and no variables");
  ABSL_RETURN_IF_ERROR(OptimizeGraph(*context_, graph, Priority::kRequest));
  Variant variant{std::move(types), std::make_shared<const Routine>(context_, graph, depth_)};
  // Those that it was given are counted with the graph around it.
  for (Value& value : graph.values) {
    const auto is_same = [&](const Value& given) {
      return given.constant && &given.constant->storage() == &value.constant->storage();
    };
    if (value.constant && std::ranges::any_of(inputs, is_same)) value.constant.reset();
  }
  ABSL_ASSIGN_OR_RETURN(variant.constants, ReserveConstants(graph, engine.cpu().memory()));
  return variant;
}

absl::StatusOr<std::shared_ptr<const Routine>> Variants::For(std::span<const Datum> inputs) {
  std::vector<ValueType> types;
  types.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) types.push_back(TypeOf(node_->inputs[i], inputs[i]));
  const absl::MutexLock lock(mutex_);
  if (const auto found = std::ranges::find(variants_, types, &Variant::types);
      found != variants_.end()) {
    std::rotate(variants_.begin(), found, found + 1);
  } else {
    ABSL_ASSIGN_OR_RETURN(Variant lowered, Lower(std::move(types)));
    variants_.push_front(std::move(lowered));
    if (variants_.size() > context_->engine.limits().plans) variants_.pop_back();
  }
  return variants_.front().routine;
}

void Variants::VisitStages(const std::function<void(PlanCache&)>& visit) const {
  const absl::MutexLock lock(mutex_);
  for (const Variant& variant : variants_) variant.routine->VisitStages(visit);
}

}  // namespace quern
