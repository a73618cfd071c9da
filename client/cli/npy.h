// NumPy's .npy files.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/tensor.h"

namespace quern::cli {

bool LooksLikeNpy(std::string_view content);
// Takes format versions 1 to 3, either byte order and either memory order.
absl::StatusOr<client::Tensor> ParseNpy(std::string_view content);
absl::StatusOr<std::string> FormatNpy(const client::Tensor& tensor);

}  // namespace quern::cli
