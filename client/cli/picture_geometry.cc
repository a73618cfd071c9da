#include <algorithm>
#include <cmath>

#include "client/cli/picture.h"

namespace quern::cli {
namespace {

// Catmull-Rom.
double Cubic(double distance) {
  const double x = std::abs(distance);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

// Resamples the rows and transposes, so that doing it twice resamples both axes.
Picture ResizeRowsAndTranspose(const Picture& source, int64_t width) {
  Picture result{width, source.height, std::vector<float>(width * source.height * 3)};
  const double scale = static_cast<double>(source.width) / static_cast<double>(width);
  const double spread = std::max(scale, 1.0);
  std::vector<double> weights;
  for (int64_t x = 0; x < width; ++x) {
    const double center = (static_cast<double>(x) + 0.5) * scale;
    const int64_t begin = std::max<int64_t>(std::lround(center - 2 * spread), 0);
    const int64_t end = std::min<int64_t>(std::lround(center + 2 * spread), source.width);
    weights.clear();
    double total = 0;
    for (int64_t i = begin; i < end; ++i) {
      total += weights.emplace_back(Cubic((static_cast<double>(i) + 0.5 - center) / spread));
    }
    for (int64_t y = 0; y < source.height; ++y) {
      for (int64_t c = 0; c < 3; ++c) {
        double sum = 0;
        for (int64_t i = begin; i < end; ++i) {
          sum += weights[i - begin] * source.values[(y * source.width + i) * 3 + c];
        }
        result.values[(x * source.height + y) * 3 + c] =
            std::clamp(static_cast<float>(sum / total), 0.0F, 255.0F);
      }
    }
  }
  return result;
}

}  // namespace

Picture Resize(const Picture& picture, int64_t height, int64_t width) {
  return ResizeRowsAndTranspose(ResizeRowsAndTranspose(picture, width), height);
}

Picture CropCenter(const Picture& picture, int64_t height, int64_t width) {
  Picture result{height, width};
  const int64_t top = (picture.height - height) / 2, left = (picture.width - width) / 2;
  for (int64_t y = top; y < top + height; ++y) {
    const auto row = picture.values.begin() + (y * picture.width + left) * 3;
    result.values.insert(result.values.end(), row, row + width * 3);
  }
  return result;
}

}  // namespace quern::cli
