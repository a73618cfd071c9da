#include "pictures/orientation.h"

#include <algorithm>
#include <optional>

#include "absl/strings/strip.h"

namespace quern::pictures {
namespace {

// These two give from 1 to 8, as EXIF numbers the turns and mirrorings. 1 is upright.

std::optional<uint32_t> ExifOrientation(std::string_view exif) {
  constexpr uint32_t kOrientationTag = 0x112, kLongType = 4;
  const std::string_view tiff = absl::StripPrefix(exif, std::string_view("Exif\0\0", 6));
  const auto read = [&](size_t offset, size_t bytes) {
    uint32_t value = 0;
    for (size_t i = 0; i < bytes && offset + bytes <= tiff.size(); ++i) {
      value =
          value << 8 | static_cast<uint8_t>(tiff[offset + (tiff[0] == 'M' ? i : bytes - 1 - i)]);
    }
    return value;
  };
  const size_t directory = read(4, 4);
  for (size_t i = 0, count = read(directory, 2); i < count; ++i) {
    const size_t entry = directory + 2 + 12 * i;
    if (read(entry, 2) == kOrientationTag)
      return read(entry + 8, read(entry + 2, 2) == kLongType ? 4 : 2);
  }
  return std::nullopt;
}

uint32_t XmpOrientation(std::string_view xmp) {
  // It is an attribute or an element.
  for (const std::string_view opening : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const size_t found = xmp.find(opening);
    if (found != std::string_view::npos && found + opening.size() < xmp.size())
      return xmp[found + opening.size()] - '0';
  }
  return 1;
}

}  // namespace

Pixels Upright(Pixels stored, const PictureMetadata& metadata) {
  const uint32_t orientation =
      ExifOrientation(metadata.exif).value_or(XmpOrientation(metadata.xmp));
  if (orientation < 2 || orientation > 8) return stored;
  const bool transposed = orientation >= 5;
  const bool flip_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool flip_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Pixels picture = stored;
  if (transposed) std::swap(picture.height, picture.width);
  for (int64_t y = 0; y < stored.height; ++y) {
    for (int64_t x = 0; x < stored.width; ++x) {
      const int64_t row = flip_y ? stored.height - 1 - y : y,
                    column = flip_x ? stored.width - 1 - x : x;
      const int64_t target =
          transposed ? column * picture.width + row : row * picture.width + column;
      std::copy_n(&stored.values[(y * stored.width + x) * 3], 3, &picture.values[target * 3]);
    }
  }
  return picture;
}

}  // namespace quern::pictures
