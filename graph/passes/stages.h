// Cuts a graph wherever a shape cannot be known until some kernel has run. Each stage is planned
// once its inputs exist, so the executor only ever meets static shapes.
#pragma once

#include <optional>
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

struct StagedGraph {
  // Tensors pass between stages in numbered slots. The graph's inputs have the first ones, and its
  // variables the next.
  struct Stage {
    Graph graph;
    // For each of its inputs and outputs.
    std::vector<size_t> input_slots, output_slots;
    // For each input: whether its data decides a shape here, which makes it part of the signature.
    std::vector<bool> decides_shape;
  };

  // The first takes all the graph's inputs and then all its variables.
  std::vector<Stage> stages;
  size_t slot_count = 0;
  std::vector<size_t> output_slots;
  // For each variable, where its next value will be.
  std::vector<std::optional<size_t>> update_slots;
};

StagedGraph SplitIntoStages(const Graph& graph);

}  // namespace quern
