// Cameras store a picture as the sensor saw it, and note how it has to be turned.
#pragma once

#include <string>

#include "client/cli/picture.h"

namespace quern::cli {

// What a file says about its picture. Either may be empty or damaged.
struct PictureMetadata {
  std::string exif, xmp;
};

Picture Upright(Picture stored, const PictureMetadata& metadata);

}  // namespace quern::cli
