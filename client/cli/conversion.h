#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "client/tensor.h"

namespace quern::cli {

// Changes a tensor's type where no meaning is lost. A float is rounded to a narrower float, but may
// not overflow, and every other value must stay exactly as it is.
absl::StatusOr<client::Tensor> ConvertTensor(client::Tensor tensor, std::string_view datatype);

}  // namespace quern::cli
