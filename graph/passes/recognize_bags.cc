// PyTorch exports an EmbeddingBag as a Loop with a trip for each bag, and each trip has shapes of
// its own to plan for.
#include "graph/passes/rewriting.h"

namespace quern {
namespace {

// Reads a loop's body, whose values it gives.
class BagMatcher {
 public:
  struct Bags {
    ValueId table, indices, starts, ends;
    std::string mode;
  };

  explicit BagMatcher(const Graph& body) : body_(body), matcher_(body) {}

  // The body must go on for ever, and stack reduce(table[indices[starts[trip]:ends[trip]]]).
  std::optional<Bags> Match() const {
    if (body_.outputs.size() != 2 || !AlwaysGoesOn()) return {};
    const Node* squeeze = OnFirstAxis(body_.outputs[1], "Squeeze", "axes");
    const Node* reduce = squeeze ? OnFirstAxis(squeeze->inputs[0], "Reduce", "axes") : nullptr;
    if (reduce == nullptr || reduce->inputs.size() != 1 ||
        reduce->attributes.Text("result") != "DEFAULT") {
      return {};
    }
    const Node* rows = OnFirstAxis(reduce->inputs[0], "Gather", "axis");
    const Node* slice = rows ? matcher_.Producer(rows->inputs[1], "Slice") : nullptr;
    // The indices must turn out to be a list, so any axis that is named is their only one.
    if (slice == nullptr || (slice->inputs.size() > 3 && !IsListOf(slice->inputs[3], 0)) ||
        (slice->inputs.size() > 4 && !IsListOf(slice->inputs[4], 1))) {
      return {};
    }
    const std::optional<ValueId> starts = ListReadByTrip(slice->inputs[1]),
                                 ends = ListReadByTrip(slice->inputs[2]);
    if (!starts || !ends) return {};
    return Bags{rows->inputs[0], slice->inputs[0], *starts, *ends, reduce->attributes.Text("mode")};
  }

  static bool IsTrue(const Value& value) {
    return value.constant && value.type.elements() == 1 && value.constant->bytes()[0] != 0;
  }

 private:
  bool AlwaysGoesOn() const {
    return body_.outputs[0] == body_.inputs[1] || IsTrue(body_.values[body_.outputs[0]]);
  }

  const Node* OnFirstAxis(ValueId id, std::string_view op, std::string_view attribute) const {
    const Node* node = matcher_.Producer(id, op);
    return node != nullptr && node->attributes.Ints(attribute) == Dims{0} ? node : nullptr;
  }

  bool IsListOf(ValueId id, int64_t number) const {
    const std::optional<Tensor>& list = body_.values[id].constant;
    return list && list->ToInts().value_or(Dims()) == Dims{number};
  }

  std::optional<ValueId> ListReadByTrip(ValueId bound) const {
    const Node* unsqueeze = OnFirstAxis(bound, "Unsqueeze", "axes");
    const Node* gather = unsqueeze ? OnFirstAxis(unsqueeze->inputs[0], "Gather", "axis") : nullptr;
    if (gather == nullptr || gather->inputs[1] != body_.inputs[0]) return {};
    return gather->inputs[0];
  }

  const Graph& body_;
  const Matcher matcher_;
};

// The value around a loop for one that its body reads, unless the body computes it.
std::optional<ValueId> OutsideOfLoop(Graph& graph, const Node& loop, ValueId id) {
  const Graph& body = *loop.bodies[0];
  if (const Value& value = body.values[id]; value.constant)
    return graph.AddConstant(value.name, *value.constant);
  const auto found = std::find(body.inputs.begin() + 2, body.inputs.end(), id);
  if (found == body.inputs.end()) return {};
  return loop.inputs[found - body.inputs.begin()];
}

std::optional<Node> AsBags(Graph& graph, const Node& loop, const Operator& op) {
  if (loop.op->host_action != HostAction::kLoop || loop.attributes.Int("carried") != 0 ||
      loop.HasSideEffects() || !BagMatcher::IsTrue(graph.values[loop.inputs[1]])) {
    return {};
  }
  const std::optional<BagMatcher::Bags> bags = BagMatcher(*loop.bodies[0]).Match();
  if (!bags) return {};
  absl::StatusOr<Attributes> attributes = CompleteAttributes(op, {{"mode", bags->mode}});
  if (!attributes.ok()) return {};
  Node node{loop.name, &op, *std::move(attributes), {}, loop.outputs};
  for (ValueId id : {bags->table, bags->indices, bags->starts, bags->ends}) {
    const std::optional<ValueId> outer = OutsideOfLoop(graph, loop, id);
    if (!outer) return {};
    node.inputs.push_back(*outer);
  }
  node.inputs.push_back(loop.inputs[0]);
  if (!InferTypes(op, {node.attributes, graph.InputsOf(node)}).ok() ||
      graph.values[node.inputs[0]].type.data_type != DataType::kFloat32) {
    return {};
  }
  return node;
}

}  // namespace

absl::StatusOr<bool> RecognizeBags(Graph& graph, const PassContext& context) {
  bool changed = false;
  for (Node& node : graph.nodes) {
    if (std::optional<Node> bags = AsBags(graph, node, *context.operators.Find("ReduceBags"))) {
      node = *std::move(bags);
      changed = true;
    }
    // A loop's length is open, where the number of bags may be known.
    if (changed) {
      ABSL_RETURN_IF_ERROR(InferNode(graph, node)).SetPrepend()
          << ErrorPrefix(node.name, node.op->name);
    }
  }
  return changed;
}

}  // namespace quern
