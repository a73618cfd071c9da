#include "graph/passes/stages.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_set.h"
#include "graph/ir/evaluation.h"
#include "graph/ir/subgraph.h"

namespace quern {
namespace {

// Works out in which stage each node of a graph runs.
class Timetable {
 public:
  struct Timing {
    // The stage that computes the value, or before which the host does.
    size_t stage = 0;
    // The first stages that can be planned knowing its shape, and its data.
    size_t shape = 0, data = 0;
    bool is_from_stage = false;
  };

  explicit Timetable(const Graph& graph) : graph_(graph), timings_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      if (node.op->host_action == HostAction::kIf) TryToJoinStage(node);
      const Timing timing = RunsBetweenStages(node) ? BetweenStages(node) : InStage(node);
      for (ValueId output : node.outputs) timings_[output] = timing;
      is_one_stage_ &= timing.is_from_stage && timing.shape == 0;
    }
  }

  const Timing& operator[](ValueId id) const { return timings_[id]; }
  bool RunsBetweenStages(const Node& node) const {
    return node.op->runs_on_host() && !deciding_inputs_.contains(&node);
  }

  // For each of `inputs`, whether its data decides a shape among the nodes of one stage.
  std::vector<bool> FindDeciding(std::span<const Node* const> nodes,
                                 std::span<const ValueId> inputs) const {
    absl::flat_hash_set<ValueId> deciding;
    for (const Node* node : nodes | std::views::reverse) {
      const bool evaluated = deciding.contains(node->output()) && !node->op->reads_only_shape;
      const std::span<const ValueId> read = evaluated ? node->inputs : DecidingInputs(*node);
      deciding.insert(read.begin(), read.end());
    }
    std::vector<bool> result;
    result.reserve(inputs.size());
    for (ValueId input : inputs) result.push_back(deciding.contains(input));
    return result;
  }

 private:
  std::span<const ValueId> DecidingInputs(const Node& node) const {
    const auto found = deciding_inputs_.find(&node);
    return found == deciding_inputs_.end() ? node.shape_inputs() : found->second;
  }

  void TryToJoinStage(const Node& choice) {
    // A branch with weights stays a part of its own, so that a load can warm it up.
    constexpr int64_t kMaxConstantBytes = 64 << 10;
    const auto is_plain = [&](ValueId id) { return graph_.values[id].form.is_plain(); };
    if (!std::ranges::all_of(choice.inputs, is_plain) ||
        !std::ranges::all_of(choice.outputs, is_plain) ||
        !IsStatic(graph_.values[choice.inputs[0]].type.shape)) {
      return;
    }
    std::vector<ValueId> deciding = {choice.inputs[0]};
    for (size_t i = 0; i < choice.bodies.size(); ++i) {
      const Graph& body = *choice.bodies[i];
      if (ConstantBytes(body) > kMaxConstantBytes) return;
      const Timetable inner(body);
      if (!inner.is_one_stage_) return;
      std::vector<const Node*> nodes;
      nodes.reserve(body.nodes.size());
      for (const Node& node : body.nodes) nodes.push_back(&node);
      const std::vector<bool> decides = inner.FindDeciding(nodes, body.inputs);
      for (size_t j = 0; j < decides.size(); ++j) {
        if (decides[j]) deciding.push_back(choice.inputs[choice.FirstInputOf(i) + j]);
      }
    }
    deciding_inputs_[&choice] = std::move(deciding);
  }

  Timing BetweenStages(const Node& node) const {
    size_t stage = 0;
    for (ValueId input : node.inputs)
      stage = std::max(stage, timings_[input].stage + (timings_[input].is_from_stage ? 1 : 0));
    return {stage, stage, stage};
  }

  Timing InStage(const Node& node) const {
    size_t stage = 0, inputs_known = 0;
    for (ValueId input : node.inputs) {
      stage = std::max({stage, timings_[input].stage, timings_[input].shape});
      inputs_known = std::max(inputs_known, timings_[input].data);
    }
    for (ValueId input : DecidingInputs(node)) stage = std::max(stage, timings_[input].data);
    const bool planned =
        node.op->reads_only_shape || (inputs_known <= stage && IsShapeArithmetic(graph_, node));
    return {.stage = stage,
            .shape = stage + (node.op->has_data_dependent_shape ? 1 : 0),
            .data = stage + (planned ? 0 : 1),
            .is_from_stage = true};
  }

  const Graph& graph_;
  std::vector<Timing> timings_;
  // For each If that is part of a stage.
  absl::flat_hash_map<const Node*, std::vector<ValueId>> deciding_inputs_;
  bool is_one_stage_ = true;
};

class StageCutter {
 public:
  explicit StageCutter(const Graph& graph) : graph_(graph), timetable_(graph) {}

  StagedGraph Cut() && {
    for (ValueId input : graph_.inputs) slots_[input] = staged_.slot_count++;
    for (const Variable& variable : graph_.variables) slots_[variable.value] = staged_.slot_count++;
    for (const Node& node : graph_.nodes) {
      const size_t index = timetable_[node.output()].stage;
      if (index >= rounds_.size()) rounds_.resize(index + 1, {.stage = Subgraph(graph_)});
      if (timetable_.RunsBetweenStages(node)) {
        rounds_[index].host_nodes.push_back(&node);
      } else if (!NoteViewOfWeight(node)) {
        AddToStage(node, rounds_[index]);
      }
    }
    staged_.result_slots = SlotsOf(graph_.outputs);
    for (const Node& node : graph_.nodes) {
      if (node.op->updates_variable) {
        staged_.updated_variables.push_back(slots_[node.inputs[0]] - graph_.inputs.size());
        staged_.result_slots.push_back(SlotOf(node.output()));
      }
      // Only an output can be sized by its kernel, even if nothing reads it.
      if (node.op->has_data_dependent_shape) SlotOf(node.output());
      if (timetable_.RunsBetweenStages(node)) SlotsOf(node.inputs);
    }
    for (Round& round : rounds_) round.slots.inputs = SlotsOf(round.stage.inputs());
    for (Round& round : rounds_) AddParts(round);
    MarkDyingSlots();
    return std::move(staged_);
  }

 private:
  // A stage, and what the host does before it.
  struct Round {
    std::vector<const Node*> host_nodes, nodes;
    Subgraph stage;
    StagedGraph::Slots slots;
    // The views of weights that the stage has taken.
    absl::flat_hash_set<ValueId> views;
  };

  struct WeightView {
    const Node* node;
    // It counts the views between this one and the weight.
    int depth;
  };

  // Each stage that reads such a view takes it anew. Passed from one stage to another, the weight
  // would be copied and packed in every run.
  bool NoteViewOfWeight(const Node& node) {
    // This bounds what a graph can have repeated in each of its stages.
    constexpr int kMaxDepth = 8;
    const auto is_constant = [&](ValueId id) { return graph_.values[id].constant.has_value(); };
    // A small one may decide a shape, which its data must then be known for.
    if (node.op->view == nullptr || is_constant(node.output()) ||
        graph_.values[node.output()].type.elements() <= kMaxEvaluatedElements ||
        !std::ranges::all_of(std::span(node.inputs).subspan(1), is_constant)) {
      return false;
    }
    const auto source = weight_views_.find(node.inputs[0]);
    if (source == weight_views_.end() && !is_constant(node.inputs[0])) return false;
    const int depth = source == weight_views_.end() ? 0 : source->second.depth + 1;
    if (depth < kMaxDepth) weight_views_[node.output()] = {&node, depth};
    return depth < kMaxDepth;
  }

  void TakeIfViewOfWeight(ValueId id, Round& round) {
    const auto view = weight_views_.find(id);
    if (view != weight_views_.end() && round.views.insert(id).second)
      AddToStage(*view->second.node, round);
  }

  void AddToStage(const Node& node, Round& round) {
    for (ValueId input : node.inputs) TakeIfViewOfWeight(input, round);
    round.nodes.push_back(&node);
    round.stage.AddNode(node);
  }

  // A value that a stage computes becomes an output of that stage.
  size_t SlotOf(ValueId id) {
    const auto [entry, added] = slots_.try_emplace(id, staged_.slot_count);
    if (!added) return entry->second;
    if (timetable_[id].is_from_stage) {
      Round& round = rounds_[timetable_[id].stage];
      TakeIfViewOfWeight(id, round);
      round.stage.AddOutput(id);
      round.slots.outputs.push_back(staged_.slot_count);
    } else if (graph_.values[id].constant) {
      staged_.constants.emplace_back(staged_.slot_count, *graph_.values[id].constant);
    }
    return staged_.slot_count++;
  }

  std::vector<size_t> SlotsOf(std::span<const ValueId> ids) {
    std::vector<size_t> slots;
    slots.reserve(ids.size());
    for (ValueId id : ids) slots.push_back(SlotOf(id));
    return slots;
  }

  void AddParts(Round& round) {
    for (const Node* node : round.host_nodes) {
      HostNode host{*node};
      for (ValueId input : node->inputs) host.inputs.push_back(graph_.values[input]);
      for (ValueId output : node->outputs) host.outputs.push_back(graph_.values[output]);
      staged_.parts.push_back({std::move(host), {SlotsOf(node->inputs), SlotsOf(node->outputs)}});
    }
    if (round.nodes.empty()) return;
    staged_.parts.push_back({Stage{std::move(round.stage.graph()),
                                   timetable_.FindDeciding(round.nodes, round.stage.inputs())},
                             std::move(round.slots)});
  }

  void MarkDyingSlots() {
    std::vector<bool> needed_later(staged_.slot_count);
    for (size_t slot : staged_.result_slots) needed_later[slot] = true;
    for (auto& [work, slots] : staged_.parts | std::views::reverse) {
      for (const std::vector<size_t>* touched : {&slots.outputs, &slots.inputs}) {
        for (size_t slot : *touched) {
          if (!needed_later[slot]) slots.dying.push_back(slot);
          needed_later[slot] = true;
        }
      }
    }
  }

  const Graph& graph_;
  const Timetable timetable_;
  std::vector<Round> rounds_;
  absl::flat_hash_map<ValueId, WeightView> weight_views_;
  absl::flat_hash_map<ValueId, size_t> slots_;
  StagedGraph staged_;
};

}  // namespace

std::vector<Knowledge> Classify(const Graph& graph) {
  const Timetable timetable(graph);
  std::vector<bool> follows_host(graph.values.size());
  for (const Node& node : graph.nodes) {
    const bool follows =
        timetable.RunsBetweenStages(node) ||
        std::ranges::any_of(node.inputs, [&](ValueId id) { return follows_host[id]; });
    for (ValueId output : node.outputs) follows_host[output] = follows;
  }
  std::vector<Knowledge> classes;
  classes.reserve(graph.values.size());
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const auto known = [&](bool always, size_t stage) {
      if (always) return Known::kAlways;
      return stage == 0 && !follows_host[id] ? Known::kBeforeRun : Known::kDuringRun;
    };
    const Value& value = graph.values[id];
    classes.push_back(
        {known(value.form.is_plain() && IsStatic(value.type.shape), timetable[id].shape),
         known(value.constant.has_value(), timetable[id].data)});
  }
  return classes;
}

StagedGraph SplitIntoStages(const Graph& graph) { return StageCutter(graph).Cut(); }

}  // namespace quern
