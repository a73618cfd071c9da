#include "client/cli/picture_input.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "client/cli/console.h"
#include "client/cli/conversion.h"

namespace quern::cli {
namespace {

// An extent that the model leaves open is negative.
absl::StatusOr<Picture> Fit(const Picture& picture, int64_t height, int64_t width,
                            int64_t shorter_side) {
  const auto ratio = [](int64_t a, int64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  double scale = shorter_side > 0
                     ? ratio(shorter_side, std::min(picture.height, picture.width))
                     : std::max(ratio(height, picture.height), ratio(width, picture.width));
  if (scale <= 0) scale = 1;
  // Rounded down as torchvision does, but never below a side that was asked for.
  const auto scaled = [&](int64_t extent) {
    return std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(extent) * scale + 1e-6));
  };
  const int64_t new_height = scaled(picture.height), new_width = scaled(picture.width);
  if (new_height < height || new_width < width ||
      ratio(new_height, 1 << 28) * ratio(new_width, 1) > 1) {
    return Mistake("cannot cut the model's ", width, "x", height, " from a picture resized to ",
                   new_width, "x", new_height);
  }
  return CropCenter(Resize(picture, new_height, new_width), height > 0 ? height : new_height,
                    width > 0 ? width : new_width);
}

}  // namespace

absl::StatusOr<Picture> DecodePicture(std::string_view content) {
  const auto check_size = [](int64_t height, int64_t width) {
    if (height * width <= (1 << 28)) return absl::OkStatus();
    return Mistake("expected a picture of at most 2^28 pixels, got ", width, "x", height);
  };
  ABSL_ASSIGN_OR_RETURN(const pictures::Pixels pixels, pictures::Decode(content, check_size));
  return Picture{pixels.height, pixels.width, {pixels.values.begin(), pixels.values.end()}};
}

absl::StatusOr<client::Tensor> PictureToTensor(const Picture& picture,
                                               std::span<const int64_t> shape,
                                               const PictureOptions& options,
                                               std::string_view datatype) {
  const bool as_bytes = datatype == "UINT8";
  if (!as_bytes && !datatype.starts_with("FP") && datatype != "BF16")
    return Mistake("a picture does not fit an input of type ", datatype);
  if (as_bytes && (options.mean != PictureOptions().mean || options.std != PictureOptions().std))
    return Mistake("--mean and --std do not apply to an input of type UINT8");
  for (const std::vector<float>* values : {&options.mean, &options.std}) {
    if (values->size() != 1 && values->size() != 3) {
      return Mistake("--mean and --std take one value or three, got ", values->size());
    }
  }
  if (std::ranges::count(options.std, 0.0F) != 0) return Mistake("--std must not be 0");
  const auto is_channels = [](int64_t extent) { return extent == 1 || extent == 3; };
  const std::span<const int64_t> image = shape.subspan(shape.size() == 4 ? 1 : 0);
  if (image.size() != 3 || (!is_channels(image[0]) && !is_channels(image[2]))) {
    return Mistake("a picture does not fit an input of shape [", absl::StrJoin(shape, ","), "]");
  }
  const bool planar = is_channels(image[0]);
  const int64_t channels = planar ? image[0] : image[2];
  ABSL_ASSIGN_OR_RETURN(const Picture fitted,
                        Fit(picture, image[planar ? 1 : 0], image[planar ? 2 : 1], options.resize));

  const int64_t pixels = fitted.height * fitted.width;
  std::vector<float> values(pixels * channels);
  for (int64_t i = 0; i < pixels; ++i) {
    const float* rgb = &fitted.values[i * 3];
    for (int64_t c = 0; c < channels; ++c) {
      const float value =
          channels == 3 ? rgb[c] : 0.299F * rgb[0] + 0.587F * rgb[1] + 0.114F * rgb[2];
      values[planar ? c * pixels + i : i * channels + c] =
          as_bytes ? std::round(value)
                   : (value / 255 - options.mean[c % options.mean.size()]) /
                         options.std[c % options.std.size()];
    }
  }
  std::vector<int64_t> result = {fitted.height, fitted.width};
  result.insert(planar ? result.begin() : result.end(), channels);
  if (shape.size() == 4) result.insert(result.begin(), 1);
  return ConvertTensor(client::Tensor::FromFloats("", std::move(result), values), datatype);
}

}  // namespace quern::cli
