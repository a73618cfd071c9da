#include "graph/ops/convolution_types.h"

#include <algorithm>
#include <cmath>

namespace quern::ops {

absl::StatusOr<DataType> IntegerSumType(DataType input, DataType filter) {
  if (input == DataType::kInt8 && filter == DataType::kInt8) return DataType::kInt32;
  if (input.quantized() && filter.quantized() && ElementBytes(input) == 1 &&
      ElementBytes(filter) == 1) {
    return DataType::Quantized(DataType::kInt32, input.scale() * filter.scale());
  }
  return InvalidArgument(
      "expected the input and the filter to be both float, int8 or quantized to 8 bits, got ",
      input, " and ", filter);
}

absl::Status CheckIntegerBias(DataType bias, DataType sum) {
  // The scale is a product, which its writer may have rounded otherwise.
  if (bias.storage() == sum.storage() &&
      std::abs(bias.scale() - sum.scale()) <= 1e-5F * sum.scale()) {
    return absl::OkStatus();
  }
  return InvalidArgument("expected a bias of type ", sum, ", got ", bias);
}

ValueId ToChannelsFirst(NodeEmitter& emitter, ValueId input, int64_t position) {
  Dims permutation = RowMajor(emitter.Type(input).rank());
  if (std::ssize(permutation) <= position) {
    return emitter.Fail(
        InvalidArgument("expected a channels-last tensor, got ", emitter.Type(input)));
  }
  std::rotate(permutation.begin() + position, permutation.end() - 1, permutation.end());
  return emitter.Transpose(input, permutation);
}

}  // namespace quern::ops
