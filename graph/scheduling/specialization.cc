#include "graph/scheduling/specialization.h"

#include "graph/ir/evaluation.h"
#include "graph/passes/passes.h"

namespace quern {
namespace {

OpenAxes OpenAxesOf(const Value& value) {
  OpenAxes axes;
  for (size_t axis = 0; axis < value.type.shape.size(); ++axis)
    axes[axis] = value.type.shape[axis] == kOpen;
  return axes;
}

class Specializer {
 public:
  explicit Specializer(const OperatorRegistry& registry) : registry_(registry) {}

  absl::StatusOr<Specialization> Run(const Graph& stage, const StageSignature& signature) && {
    graph_.values.reserve(stage.values.size());
    for (ValueId id : stage.inputs) {
      ABSL_ASSIGN_OR_RETURN(const FactId fact, rules_.AddInput(stage.values[id], signature));
      graph_.inputs.push_back(AddValue(stage.values[id], {.fact = fact}));
    }
    ABSL_ASSIGN_OR_RETURN(graph_.outputs, AddGraph(stage, graph_.inputs));
    ABSL_RETURN_IF_ERROR(RemoveDeadNodes(graph_, {registry_}).status());
    return Specialization{std::move(graph_), std::move(origins_), std::move(rules_),
                          signature.growing};
  }

 private:
  using Origin = Specialization::Origin;

  // The ids that a graph's values have here, or -1.
  using Ids = std::vector<ValueId>;

  ValueId AddValue(const Value& declared, Origin origin) {
    const Value& fact = rules_[origin.fact];
    if (!origin.is_weight) rules_.Count(origin.fact);
    origin.open_axes = OpenAxesOf(declared);
    origins_.push_back(origin);
    return graph_.AddValue(
        {declared.name, fact.type, declared.constant ? declared.constant : fact.constant});
  }

  ValueId Find(const Graph& graph, ValueId id, Ids& ids) {
    if (ids[id] >= 0) return ids[id];
    const Value& value = graph.values[id];
    const FactId fact = rules_.AddConstant(*value.constant, /*data_matters=*/false);
    is_stored_.resize(graph_.values.size() + 1);
    is_stored_.back() = true;
    return ids[id] = AddValue(value, {.fact = fact, .is_weight = true});
  }

  bool IsStored(ValueId id) const { return id < std::ssize(is_stored_) && is_stored_[id]; }

  absl::StatusOr<Ids> AddGraph(const Graph& graph, std::span<const ValueId> arguments) {
    ABSL_RETURN_IF_ERROR(graph.failure);
    Ids ids(graph.values.size(), -1);
    for (size_t i = 0; i < graph.inputs.size(); ++i) ids[graph.inputs[i]] = arguments[i];
    for (const Node& node : graph.nodes) {
      if (graph.values[node.output()].constant) continue;
      Ids inputs;
      inputs.reserve(node.inputs.size());
      for (ValueId input : node.inputs) inputs.push_back(Find(graph, input, ids));
      ABSL_RETURN_IF_ERROR(node.bodies.empty() ? AddNode(graph, node, std::move(inputs), ids)
                                               : AddTakenBranch(graph, node, inputs, ids))
              .SetPrepend()
          << ErrorPrefix(node.name, node.op->name);
    }
    Ids outputs;
    outputs.reserve(graph.outputs.size());
    for (ValueId output : graph.outputs) outputs.push_back(Find(graph, output, ids));
    return outputs;
  }

  absl::Status CheckIsKnown(std::span<const ValueId> deciding) const {
    if (std::ranges::all_of(deciding,
                            [&](ValueId id) { return graph_.values[id].constant.has_value(); }))
      return absl::OkStatus();
    return InvalidArgument("its shape depends on the data of an input, which only a request gives");
  }

  absl::Status AddTakenBranch(const Graph& graph, const Node& choice, const Ids& inputs, Ids& ids) {
    ABSL_RETURN_IF_ERROR(CheckIsKnown(std::span(inputs).first(1)));
    rules_.Fix(origins_[inputs[0]].fact);
    const size_t taken = graph_.values[inputs[0]].constant->bytes()[0] != 0 ? 0 : 1;
    ABSL_ASSIGN_OR_RETURN(
        const Ids results,
        AddGraph(*choice.bodies[taken], std::span(inputs).subspan(choice.FirstInputOf(taken))));
    for (size_t i = 0; i < results.size(); ++i) {
      const Node forward{choice.name, registry_.Find("Identity"), {}, {}, {choice.outputs[i]}};
      ABSL_RETURN_IF_ERROR(AddNode(graph, forward, {results[i]}, ids));
    }
    return absl::OkStatus();
  }

  std::vector<FactId> InputFacts(const Node& node, bool evaluates) {
    std::vector<FactId> facts;
    facts.reserve(node.inputs.size());
    for (ValueId input : node.inputs) {
      const Value& value = graph_.values[input];
      // Inference also checks indices that it knows.
      const bool data_matters = evaluates || facts.size() >= node.op->first_shape_input ||
                                value.type.data_type == DataType::kInt64 ||
                                value.type.data_type == DataType::kInt32;
      facts.push_back(IsStored(input) && data_matters ? rules_.AddConstant(*value.constant, true)
                                                      : origins_[input].fact);
    }
    return facts;
  }

  // A part of a weight that each signature chooses anew is not worth packing.
  bool IsViewOfWeight(const Node& node, const TensorType& result) const {
    return node.op->view != nullptr && origins_[node.inputs[0]].is_weight &&
           (result.elements() == graph_.values[node.inputs[0]].type.elements() ||
            std::ranges::all_of(node.shape_inputs(), [&](ValueId id) { return IsStored(id); }));
  }

  absl::Status AddNode(const Graph& graph, const Node& declared, Ids inputs, Ids& ids) {
    Node node{declared.name, declared.op, {}, std::move(inputs)};
    ABSL_RETURN_IF_ERROR(CheckIsKnown(node.shape_inputs()));
    // What is small only for some signatures is left to kernels, so that all of them can share
    // rules.
    const TensorType& first = graph.values[declared.output()].type;
    const bool evaluates = declared.op->infer_all == nullptr && IsStatic(first.shape) &&
                           first.elements() <= kMaxEvaluatedElements;
    const absl::StatusOr<RuleId> rule =
        rules_.AddNode(declared, InputFacts(node, evaluates), evaluates);
    if (!rule.ok()) {
      // Facts have no names, and the values make a better message.
      node.attributes = declared.attributes;
      ABSL_RETURN_IF_ERROR(InferTypes(*node.op, {node.attributes, graph_.InputsOf(node)}).status());
      return rule.status();
    }
    for (size_t i = 0; i < declared.outputs.size(); ++i) {
      const FactId fact = rules_.OutputsOf(*rule)[i];
      const bool is_weight = !rules_[fact].constant && IsViewOfWeight(node, rules_[fact].type);
      node.outputs.push_back(ids[declared.outputs[i]] =
                                 AddValue(graph.values[declared.outputs[i]],
                                          {.fact = fact, .rule = *rule, .is_weight = is_weight}));
    }
    if (graph_.values[node.output()].constant) return absl::OkStatus();
    node.attributes = rules_.AttributesOf(*rule);
    graph_.nodes.push_back(std::move(node));
    return absl::OkStatus();
  }

  const OperatorRegistry& registry_;
  Graph graph_;
  std::vector<Origin> origins_;
  // For each value: whether it is one of the stage's own constants. Missing entries are false.
  std::vector<bool> is_stored_;
  ShapeRules rules_;
};

}  // namespace

absl::StatusOr<Specialization> Specialize(const Graph& stage, const StageSignature& signature,
                                          const OperatorRegistry& registry) {
  return Specializer(registry).Run(stage, signature);
}

}  // namespace quern
