#include "graph/passes/stages.h"

#include <algorithm>
#include <ranges>

#include "graph/passes/subgraph.h"

namespace quern {
namespace {

// Keeps the work linear, however long a chain of branches is.
constexpr size_t kMaxGuards = 32;

struct Timing {
  // The stage that computes the value, and the first that can be planned knowing its shape or data.
  size_t stage = 0, shape = 0, data = 0;
};

bool ReadsOnlyShape(const Node& node) { return node.op->name == "Shape"; }

// For each value, the conditions of the branches without which nothing reads it.
std::vector<std::vector<ValueId>> FindGuards(const Graph& graph) {
  std::vector<std::vector<ValueId>> guards(graph.values.size());
  std::vector<bool> read(graph.values.size());
  for (ValueId output : graph.outputs) read[output] = true;
  for (const Node& node : graph.nodes | std::views::reverse) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      std::vector<ValueId> own = guards[node.output];
      if (node.op->is_branch && i < 2 && own.size() < kMaxGuards) own.push_back(node.inputs[2]);
      const ValueId input = node.inputs[i];
      if (read[input])
        std::erase_if(own,
                      [&](ValueId guard) { return std::ranges::count(guards[input], guard) == 0; });
      guards[input] = std::move(own);
      read[input] = true;
    }
  }
  return guards;
}

std::vector<Timing> FindTimings(const Graph& graph) {
  const std::vector<std::vector<ValueId>> guards = FindGuards(graph);
  std::vector<Timing> timings(graph.values.size());
  for (const Node& node : graph.nodes) {
    Timing& timing = timings[node.output];
    // It waits until it is known whether its branch is taken.
    for (ValueId guard : guards[node.output])
      timing.stage = std::max(timing.stage, timings[guard].data);
    size_t inputs_known = 0;
    for (ValueId input : node.inputs) {
      timing.stage = std::max({timing.stage, timings[input].stage, timings[input].shape});
      inputs_known = std::max(inputs_known, timings[input].data);
    }
    for (ValueId input : node.shape_inputs())
      timing.stage = std::max(timing.stage, timings[input].data);
    timing.shape = timing.stage + (node.op->has_data_dependent_shape ? 1 : 0);
    const bool planned =
        ReadsOnlyShape(node) || (inputs_known <= timing.stage && IsShapeArithmetic(graph, node));
    timing.data = timing.stage + (planned ? 0 : 1);
  }
  return timings;
}

std::vector<bool> FindDecidingInputs(const Graph& stage) {
  std::vector<bool> deciding(stage.values.size());
  for (const Node& node : stage.nodes | std::views::reverse) {
    const bool evaluated = deciding[node.output] && !ReadsOnlyShape(node);
    for (ValueId input : evaluated ? std::span(node.inputs) : node.shape_inputs())
      deciding[input] = true;
  }
  std::vector<bool> result;
  result.reserve(stage.inputs.size());
  for (ValueId input : stage.inputs) result.push_back(deciding[input]);
  return result;
}

}  // namespace

std::vector<Knowledge> Classify(const Graph& graph) {
  const auto known = [](bool always, size_t stage) {
    return always ? Known::kAlways : stage == 0 ? Known::kBeforeRun : Known::kDuringRun;
  };
  const std::vector<Timing> timings = FindTimings(graph);
  std::vector<Knowledge> classes;
  classes.reserve(timings.size());
  for (size_t id = 0; id < timings.size(); ++id) {
    const Value& value = graph.values[id];
    classes.push_back({known(IsStatic(value.type.shape), timings[id].shape),
                       known(value.constant.has_value(), timings[id].data)});
  }
  return classes;
}

StagedGraph SplitIntoStages(const Graph& graph) {
  const std::vector<Timing> timings = FindTimings(graph);
  std::vector<Subgraph> parts(1, Subgraph(graph));
  for (ValueId input : graph.inputs) parts[0].Read(input);
  for (const Variable& variable : graph.variables) parts[0].Read(variable.value);
  absl::flat_hash_map<ValueId, size_t> given_slots, computed_slots;
  for (ValueId id : parts[0].inputs()) given_slots.try_emplace(id, given_slots.size());
  for (const Node& node : graph.nodes) {
    const size_t stage = timings[node.output].stage;
    if (stage >= parts.size()) parts.resize(stage + 1, Subgraph(graph));
    parts[stage].AddNode(node);
  }

  StagedGraph staged{std::vector<StagedGraph::Stage>(parts.size()), given_slots.size()};
  const auto computed_slot = [&](ValueId id) {
    const auto [entry, added] = computed_slots.try_emplace(id, staged.slot_count);
    if (added) {
      parts[timings[id].stage].AddOutput(id);
      staged.stages[timings[id].stage].output_slots.push_back(staged.slot_count++);
    }
    return entry->second;
  };
  for (ValueId output : graph.outputs) staged.output_slots.push_back(computed_slot(output));
  staged.update_slots.resize(graph.variables.size());
  for (const Node& node : graph.nodes) {
    if (node.op->updates_variable) {
      staged.update_slots[given_slots[node.inputs[0]] - graph.inputs.size()] =
          computed_slot(node.output);
    }
    // Only an output can be sized by its kernel, even if nothing reads it.
    if (node.op->has_data_dependent_shape) computed_slot(node.output);
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    for (ValueId id : parts[i].inputs()) {
      staged.stages[i].input_slots.push_back(given_slots.contains(id) ? given_slots[id]
                                                                      : computed_slot(id));
    }
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    staged.stages[i].decides_shape = FindDecidingInputs(parts[i].graph());
    staged.stages[i].graph = std::move(parts[i].graph());
  }
  return staged;
}

}  // namespace quern
