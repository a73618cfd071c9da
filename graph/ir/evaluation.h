// Works out, without a kernel, the small tensors that decide shapes.
#pragma once

#include "graph/ir/operator.h"

namespace quern {

// Lists that decide shapes are far shorter than this. Weights are left to views and kernels.
inline constexpr int64_t kMaxEvaluatedElements = 64;

std::optional<Tensor> Evaluate(const Operator& op, NodeView node);

// For shape arithmetic on lists of which only some elements are known. Empty if it cannot tell any.
Dims EvaluateInPart(const Operator& op, NodeView node);

}  // namespace quern
