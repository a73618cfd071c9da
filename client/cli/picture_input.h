#pragma once

#include <span>
#include <vector>

#include "client/cli/picture.h"
#include "client/tensor.h"

namespace quern::cli {

struct PictureOptions {
  // The shorter side before the center is cut out. 0 makes the picture just cover the input.
  int64_t resize = 0;
  // One value or three. A pixel becomes (value / 255 - mean) / std.
  std::vector<float> mean = {0};
  std::vector<float> std = {1};
};

// `shape` is the model's: [N, C, H, W] or [N, H, W, C] with 1 or 3 channels, or the same without N.
// A UINT8 input gets the pixels as they are, from 0 to 255.
absl::StatusOr<client::Tensor> PictureToTensor(const Picture& picture,
                                               std::span<const int64_t> shape,
                                               const PictureOptions& options,
                                               std::string_view datatype = "FP32");

}  // namespace quern::cli
