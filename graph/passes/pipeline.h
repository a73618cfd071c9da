// The passes that a graph goes through at load, whatever its input shapes will be.
#pragma once

#include <set>
#include <string>

#include "graph/passes/passes.h"

namespace quern {

struct Pass {
  std::string_view name;
  absl::StatusOr<bool> (*run)(Graph&, const PassContext&);
};

using PassNames = std::set<std::string, std::less<>>;

// Takes names with commas between them, or "all".
absl::StatusOr<PassNames> ParsePassNames(std::string_view text);

struct Pipeline {
  // The type that floats pass in from one node to the next.
  enum class Floats { kAsWritten, kFloat32, kFloat16 };

  // Runs it on the graph, and then on each body.
  absl::Status Run(Graph& graph, const PassContext& context) const;
  // Verifies the graph after each change, and names the pass that broke it.
  absl::Status RunPasses(std::span<const Pass> passes, Graph& graph,
                         const PassContext& context) const;

  Floats floats = Floats::kAsWritten;
  // Without this, only the passes that decide results are run.
  bool optimize = true;
  PassNames disabled;
  std::function<void(std::string_view pass, const Graph&)> after_pass;
};

}  // namespace quern
