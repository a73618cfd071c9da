// Rewrites of a graph. Each returns whether it changed anything.
#pragma once

#include <span>

#include "graph/ir/graph.h"

namespace quern {

// Drops the nodes that no output needs, and the data of constants that nothing reads.
absl::StatusOr<bool> RemoveDeadNodes(Graph& graph, const OperatorRegistry& registry);

// Moves a batch normalization with constant statistics into the weights of the convolution before
// it. With no such convolution it becomes a multiply-add.
absl::StatusOr<bool> FoldBatchNormalization(Graph& graph, const OperatorRegistry& registry);

struct Pass {
  std::string_view name;
  absl::StatusOr<bool> (*run)(Graph&, const OperatorRegistry&);
};

// Verifies the graph after each change, and names the pass that broke it.
absl::Status RunPasses(std::span<const Pass> passes, Graph& graph,
                       const OperatorRegistry& registry);

// What is done once at load, whatever the input shapes will be.
absl::Status Optimize(Graph& graph, const OperatorRegistry& registry);

// A copy inferred anew, given a shape for each input that may close some of its open extents.
absl::StatusOr<Graph> Narrow(const Graph& graph, std::span<const Dims> input_shapes);

// A copy in which every shape is static and shape arithmetic is gone.
absl::StatusOr<Graph> Specialize(const Graph& graph, std::span<const Dims> input_shapes,
                                 const OperatorRegistry& registry);

}  // namespace quern
