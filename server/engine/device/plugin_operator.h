#pragma once

#include "graph/ir/operator.h"
#include "plugins/abi/plugin.h"

namespace quern {

// An operator that a plugin declares, as graphs take it. The declaration must outlive it.
absl::StatusOr<Operator> ReadPluginOperator(const QuernOperatorInfo& info);

}  // namespace quern
