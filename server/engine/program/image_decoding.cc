#include "server/engine/program/image_decoding.h"

#include "absl/strings/escaping.h"
#include "pictures/decoding.h"

namespace quern {

absl::StatusOr<Datum> DecodeImage(std::string_view file, std::string_view pixel_format,
                                  int64_t max_pixels, MemoryBudget& memory) {
  // A progressive JPEG in four inks keeps all its coefficients beside its pixels, which are then
  // converted and turned.
  constexpr int64_t kWorkingBytesOfPixel = 18;
  if (!pictures::LooksLikePicture(file)) {
    return Unimplemented("expected a JPEG or a PNG file, got one that starts '",
                         absl::CHexEscape(file.substr(0, 12)), "'");
  }
  Reservation working;
  const auto check_size = [&](int64_t height, int64_t width) -> absl::Status {
    if (height * width > max_pixels) {
      return absl::ResourceExhaustedError(absl::StrCat("the picture has ", width, "x", height,
                                                       " pixels, and --max-image-pixels is ",
                                                       max_pixels));
    }
    ABSL_ASSIGN_OR_RETURN(working,
                          memory.Reserve(height * width * kWorkingBytesOfPixel, "a picture"));
    return absl::OkStatus();
  };
  ABSL_ASSIGN_OR_RETURN(const pictures::Pixels pixels, pictures::Decode(file, check_size));
  const bool is_gray = pixel_format == "GRAYSCALE", is_reversed = pixel_format == "BGR";
  Output image{{DataType::kUint8, {pixels.height, pixels.width, is_gray ? 1 : 3}}};
  ABSL_RETURN_IF_ERROR(image.Allocate(memory, "a picture"));
  char* to = image.data.data();
  for (size_t i = 0; i < pixels.values.size(); i += 3) {
    const uint8_t* rgb = &pixels.values[i];
    if (is_gray) {
      // The luma of ITU-R BT.601, with 16 bits after the point.
      *to++ = static_cast<char>((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
    } else {
      to = is_reversed ? std::reverse_copy(rgb, rgb + 3, to) : std::copy_n(rgb, 3, to);
    }
  }
  return Datum(std::move(image));
}

}  // namespace quern
