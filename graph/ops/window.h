// The geometry of a window that slides over the spatial axes of an [N, C, ...] tensor.
#pragma once

#include <vector>

#include "graph/ir/operator.h"

namespace quern::ops {

// `strides`, `dilations`, `pads` and `padding`, followed by `others`.
std::vector<AttributeSchema> WindowAttributes(std::vector<AttributeSchema> others);

// Each returns the output's spatial extents and, if the input's are known, makes the pads explicit.
absl::StatusOr<Dims> SlideWindow(Attributes& attributes, const Dims& input, const Dims& window,
                                 bool ceil_mode);
// The adjoint. It also reads `output_padding` and `output_shape`.
absl::StatusOr<Dims> SpreadWindow(Attributes& attributes, const Dims& input, const Dims& window);

}  // namespace quern::ops
