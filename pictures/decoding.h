// Reads JPEG and PNG files, for the `quern` command and for ONNX's ImageDecoder.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace quern::pictures {

struct Pixels {
  int64_t height = 0, width = 0;
  // [height][width][RGB].
  std::vector<uint8_t> values;
};

// It hears the size that a file declares before anything is allocated for it, and may refuse.
using SizeCheck = absl::FunctionRef<absl::Status(int64_t height, int64_t width)>;

bool LooksLikePicture(std::string_view content);
// The content must look like a picture. It comes out upright, if the file says how the camera was
// held. As in Pillow, the values are those stored: transparency, gamma and color profiles are
// ignored.
absl::StatusOr<Pixels> Decode(std::string_view content, SizeCheck check_size);

}  // namespace quern::pictures
