#pragma once

#include <string_view>

#include "graph/ir/graph.h"

namespace quern {

// Reads a graph that MegEngine has dumped, in version 1 or 2 of its container. The bytes are
// untrusted. Every axis of an input that the network lets change is open, and the shapes that it
// was traced with are the property kTracedShapesProperty.
absl::StatusOr<Graph> ImportMge(std::string_view bytes, const OperatorRegistry& registry,
                                const GraphLimits& limits);

}  // namespace quern
