// Turns JPEG and PNG files into the tensors that vision models expect.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "pictures/decoding.h"

namespace quern::cli {

struct Picture {
  int64_t height = 0, width = 0;
  // [height][width][RGB], from 0 to 255.
  std::vector<float> values;
};

using pictures::LooksLikePicture;
absl::StatusOr<Picture> DecodePicture(std::string_view content);

// Bicubic, and smoothed when shrinking, as Pillow does it.
Picture Resize(const Picture& picture, int64_t height, int64_t width);
// The picture must be at least that large.
Picture CropCenter(const Picture& picture, int64_t height, int64_t width);

}  // namespace quern::cli
