// Tensors that are typed on the command line, such as 16000, 1,2,3 or true.
#pragma once

#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/tensor.h"

namespace quern::cli {

bool LooksLikeLiteral(std::string_view text);
// The values fill `shape` in row-major order. Its last open axis takes as many as there are, and
// any other open axis is 1. A float is rounded, but an integer must fit `datatype` exactly.
absl::StatusOr<client::Tensor> ParseLiteral(std::string_view text, std::string_view datatype,
                                            std::span<const int64_t> shape);

}  // namespace quern::cli
