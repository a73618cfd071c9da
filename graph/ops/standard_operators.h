#pragma once

#include "graph/ir/operator.h"

namespace quern {

// The operators of docs/graph-format.md.
OperatorRegistry StandardOperators();

}  // namespace quern
