#pragma once

#include <cmath>

#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/common/dense.h"

namespace quern::cpu {

// Where a RoiAlign takes its samples. Its boxes and their images' numbers must be dense.
class RoiSampling {
 public:
  // Along a side of a box. It keeps an absurd box from taking for ever.
  static constexpr int64_t kMostSamples = 1 << 12;

  // One box's samples along one axis.
  struct Side {
    struct Neighbours {
      int64_t pixels[2];
      double weights[2];
    };

    Neighbours At(int64_t bin, int64_t sample, int64_t extent) const {
      const double position =
          start + bin_size * (static_cast<double>(bin) +
                              (static_cast<double>(sample) + 0.5) / static_cast<double>(count));
      if (!(position >= -1 && position <= static_cast<double>(extent))) return {};
      const double inside = std::clamp(position, 0.0, static_cast<double>(extent - 1));
      const auto pixel = static_cast<int64_t>(inside);
      const double fraction = inside - static_cast<double>(pixel);
      return {{pixel, std::min(pixel + 1, extent - 1)}, {1 - fraction, fraction}};
    }

    double start, bin_size;
    // Of the samples in each bin.
    int64_t count;
  };

  struct Roi {
    int64_t image;
    Side columns, rows;
  };

  static bool Describes(const Problem& problem) {
    return problem.Single("RoiAlign", {"half_pixel", "mode", "samples", "scale", "size"}) !=
           nullptr;
  }

  explicit RoiSampling(const Problem& problem)
      : codec_(problem.output()),
        images_(problem.tensors[0].shape[0]),
        bins_{problem.output().shape[3], problem.output().shape[2]},
        scale_(static_cast<float>(problem.operations[0].Floats("scale")[0])),
        samples_(static_cast<float>(problem.operations[0].Int("samples"))),
        half_pixel_(problem.operations[0].Int("half_pixel") != 0) {}

  // Throws for a box that cannot be sampled, so call it outside of tasks.
  Roi Read(const Call& call, int64_t box) const {
    const Roi roi{CheckedIndex(call.tensor<int64_t>(2)[box], images_), SideOf(call, box, 0),
                  SideOf(call, box, 1)};
    if (std::max(roi.columns.count * bins_[0], roi.rows.count * bins_[1]) <= kMostSamples)
      return roi;
    throw sdk::Error(QUERN_INVALID_ARGUMENT,
                     std::format("box {} needs over {} samples along a side", box, kMostSamples));
  }

 private:
  // A box is x1, y1, x2, y2. In float32, where other engines decide the count.
  Side SideOf(const Call& call, int64_t box, int64_t axis) const {
    const auto edge = [&](int64_t i) {
      return static_cast<float>(codec_.Real(call.tensor(1), box * 4 + i)) * scale_ -
             (half_pixel_ ? 0.5F : 0);
    };
    const float length = edge(axis + 2) - edge(axis);
    const float bin_size =
        (half_pixel_ ? length : std::max(length, 1.0F)) / static_cast<float>(bins_[axis]);
    const double count = samples_ > 0 ? samples_ : std::ceil(bin_size);
    return {edge(axis), bin_size,
            static_cast<int64_t>(std::fmin(std::fmax(count, 0), 2.0 * kMostSamples))};
  }

  Codec codec_;
  int64_t images_, bins_[2];
  float scale_, samples_;
  bool half_pixel_;
};

}  // namespace quern::cpu
