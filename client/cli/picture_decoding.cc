#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "client/cli/console.h"
#include "client/cli/picture.h"
#include "png.h"
#include "turbojpeg.h"

namespace quern::cli {
namespace {

constexpr std::string_view kJpegMagic = "\xFF\xD8\xFF", kPngMagic = "\x89PNG";

absl::Status CheckSize(int64_t height, int64_t width) {
  if (height > 0 && width > 0 && height * width <= (1 << 28)) return absl::OkStatus();
  return Mistake("expected a picture of at most 2^28 pixels, got ", width, "x", height);
}

Picture FromPixels(int64_t height, int64_t width, const std::vector<uint8_t>& pixels,
                   int64_t channels) {
  Picture picture{height, width, std::vector<float>(height * width * 3)};
  for (int64_t i = 0; i < height * width; ++i) {
    for (int64_t c = 0; c < 3; ++c) picture.values[i * 3 + c] = pixels[i * channels + c];
  }
  return picture;
}

absl::StatusOr<Picture> DecodePng(std::string_view content) {
  png_image image{.version = PNG_IMAGE_VERSION};
  const absl::Cleanup free = [&] { png_image_free(&image); };
  if (png_image_begin_read_from_memory(&image, content.data(), content.size()) != 0) {
    ABSL_RETURN_IF_ERROR(CheckSize(image.height, image.width));
    image.format = PNG_FORMAT_RGBA;
    // Otherwise 16-bit samples would be taken for linear light, and come out paler.
    image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
    std::vector<uint8_t> pixels(size_t{image.height} * image.width * 4);
    if (png_image_finish_read(&image, nullptr, pixels.data(), 0, nullptr) != 0) {
      return FromPixels(image.height, image.width, pixels, 4);
    }
  }
  return Mistake("it is a damaged PNG: ", image.message);
}

// From 1 to 8, as EXIF numbers the turns and mirrorings. 1 is upright.
uint32_t ExifOrientation(std::string_view jpeg) {
  constexpr uint32_t kOrientationTag = 0x112;
  const size_t marker = jpeg.substr(0, 1 << 16).find(std::string_view("Exif\0\0", 6));
  if (marker == std::string_view::npos) return 1;
  const std::string_view tiff = jpeg.substr(marker + 6);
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
    if (read(entry, 2) == kOrientationTag) return read(entry + 8, 2);
  }
  return 1;
}

Picture Upright(Picture stored, uint32_t orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool transposed = orientation >= 5;
  const bool flip_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool flip_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Picture picture = stored;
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

absl::StatusOr<Picture> DecodeJpeg(std::string_view content) {
  const std::unique_ptr<void, void (*)(tjhandle)> decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto* bytes = reinterpret_cast<const unsigned char*>(content.data());
  if (tj3DecompressHeader(decoder.get(), bytes, content.size()) == 0) {
    const int64_t height = tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT);
    const int64_t width = tj3Get(decoder.get(), TJPARAM_JPEGWIDTH);
    ABSL_RETURN_IF_ERROR(CheckSize(height, width));
    const int space = tj3Get(decoder.get(), TJPARAM_COLORSPACE);
    if (space == TJCS_CMYK || space == TJCS_YCCK)
      return Mistake("it is a CMYK JPEG; save it as RGB");
    std::vector<uint8_t> pixels(height * width * 3);
    if (tj3Decompress8(decoder.get(), bytes, content.size(), pixels.data(), 0, TJPF_RGB) == 0) {
      return Upright(FromPixels(height, width, pixels, 3), ExifOrientation(content));
    }
  }
  return Mistake("it is a damaged JPEG: ", tj3GetErrorStr(decoder.get()));
}

}  // namespace

bool LooksLikePicture(std::string_view content) {
  return content.starts_with(kJpegMagic) || content.starts_with(kPngMagic);
}

absl::StatusOr<Picture> DecodePicture(std::string_view content) {
  return content.starts_with(kPngMagic) ? DecodePng(content) : DecodeJpeg(content);
}

}  // namespace quern::cli
