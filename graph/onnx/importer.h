#pragma once

#include <set>
#include <string>
#include <string_view>

#include "graph/ir/graph.h"
#include "graph/ir/graph_source.h"

namespace quern {

// Lowers a serialized ONNX model onto the IR. If it needs operators that have no lowering, the
// error lists them all. Shape annotations other than the inputs' are not trusted.
absl::StatusOr<Graph> ImportOnnx(std::string_view bytes, const OperatorRegistry& registry,
                                 const GraphSource& source);

// Lowers a Deferred node, now that the types of its inputs are known. Those that are constants are
// not among the graph's inputs.
absl::StatusOr<Graph> LowerDeferred(const DeferredSource& source, std::span<const Value> inputs,
                                    const OperatorRegistry& registry);

// Outside the standard domain, as "domain.Name".
std::set<std::string> SupportedOnnxOperators();

}  // namespace quern
