#pragma once

#include <string_view>

#include "graph/ir/graph.h"

namespace quern {

// Lowers a serialized ONNX model onto the IR. If it uses operators that have no lowering, the
// error lists them all. Shape annotations other than the inputs' are not trusted, and not read.
absl::StatusOr<Graph> ImportOnnx(std::string_view bytes, const OperatorRegistry& registry);

}  // namespace quern
