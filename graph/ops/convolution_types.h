// What the convolutions with one filter and with a filter for each sample share.
#pragma once

#include "graph/ir/node_emitter.h"

namespace quern::ops {

// Of the sums of products of two 8-bit tensors: int32, quantized if they are.
absl::StatusOr<DataType> IntegerSumType(DataType input, DataType filter);
absl::Status CheckIntegerBias(DataType bias, DataType sum);

// A view with the last axis moved to `position`.
ValueId ToChannelsFirst(NodeEmitter& emitter, ValueId input, int64_t position);

}  // namespace quern::ops
