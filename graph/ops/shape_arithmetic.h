// The arithmetic that exporters do on shapes, worked out without a kernel. Each result has the
// bits that the kernel would give.
#pragma once

#include "graph/ir/operator.h"

namespace quern::ops {

std::optional<Tensor> EvaluateElemwise(NodeView node);
std::optional<Tensor> EvaluateTypeCvt(NodeView node);

}  // namespace quern::ops
