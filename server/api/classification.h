#pragma once

#include <span>
#include <string>

#include "graph/ir/tensor_type.h"

namespace quern::api {

// A BYTES tensor of "value:index[:label]", as Triton's classification extension gives it.
struct Classes {
  // The `count` highest of each sample, or without a batch axis of the whole tensor.
  static absl::StatusOr<Classes> Top(int64_t count, const TensorType& type, std::string_view data,
                                     bool has_batch_axis, std::span<const std::string> labels);

  Dims shape;
  std::string data;
};

}  // namespace quern::api
