// NumPy's .npz files.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/tensor.h"

namespace quern::cli {

// Returns the named arrays of a file from np.savez or np.savez_compressed.
absl::StatusOr<std::vector<client::Tensor>> ParseNpz(std::string_view content);

}  // namespace quern::cli
