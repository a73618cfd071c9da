#pragma once

#include <set>
#include <string>
#include <string_view>

#include "graph/ir/graph.h"
#include "graph/ir/graph_limits.h"
#include "graph/onnx/external_data.h"

namespace quern {

// Lowers a serialized ONNX model onto the IR. If it uses operators that have no lowering, the
// error lists them all. Shape annotations other than the inputs' are not trusted, and not read.
absl::StatusOr<Graph> ImportOnnx(std::string_view bytes, const OperatorRegistry& registry,
                                 const ExternalData& external, const GraphLimits& limits);

// Outside the standard domain, as "domain.Name".
std::set<std::string> SupportedOnnxOperators();

}  // namespace quern
