// Cameras store a picture as the sensor saw it, and note how it has to be turned.
#pragma once

#include <string>

#include "pictures/decoding.h"

namespace quern::pictures {

// What a file says about its picture. Either may be empty or damaged.
struct PictureMetadata {
  std::string exif, xmp;
};

Pixels Upright(Pixels stored, const PictureMetadata& metadata);

}  // namespace quern::pictures
