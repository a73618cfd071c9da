// Cuts a graph wherever a shape cannot be known until some kernel has run, and around the nodes
// that the host runs itself. Each stage is planned once its inputs exist, so the executor only ever
// meets static shapes.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "graph/ir/graph.h"

namespace quern {

// When a tensor's shape, or its data, becomes known.
enum class Known { kAlways, kBeforeRun, kDuringRun };

struct Knowledge {
  Known shape;
  Known data;
};

// One for each value.
std::vector<Knowledge> Classify(const Graph& graph);

struct Stage {
  // It may have an If whose branches are small and need no cut themselves. The condition then
  // counts as deciding a shape, and each plan holds only the branch that it takes.
  Graph graph;
  // For each input: whether its data decides a shape here, which makes it part of the signature.
  std::vector<bool> decides_shape;
};

struct HostNode {
  // Its ids mean nothing here.
  Node node;
  std::vector<Value> inputs, outputs;
};

// Values pass between the parts in numbered slots. The graph's inputs have the first ones, and its
// variables the next.
struct StagedGraph {
  struct Slots {
    std::vector<size_t> inputs, outputs;
    // Those that nothing needs afterwards.
    std::vector<size_t> dying;
  };
  struct Part {
    std::variant<Stage, HostNode> work;
    Slots slots;
  };

  std::vector<Part> parts;
  size_t slot_count = 0;
  // The slots that start with a constant in them.
  std::vector<std::pair<size_t, Tensor>> constants;
  // For each output, and then for each updated variable.
  std::vector<size_t> result_slots;
  // Their positions among the graph's variables.
  std::vector<size_t> updated_variables;
};

StagedGraph SplitIntoStages(const Graph& graph);

}  // namespace quern
