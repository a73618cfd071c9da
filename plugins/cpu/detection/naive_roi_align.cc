#include <cmath>

#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/common/dense.h"
#include "plugins/sdk/convolution.h"
#include "plugins/sdk/extremes.h"

namespace quern::cpu {
namespace {

// Keeps an absurd box from taking for ever.
constexpr double kMostSamples = 1 << 12;

// Where one box's samples lie along one axis.
struct Sampling {
  struct Neighbours {
    int64_t pixels[2];
    double weights[2];
  };

  Neighbours At(int64_t bin, int64_t sample, int64_t extent) const {
    const double position =
        start + bin_size * (static_cast<double>(bin) +
                            (static_cast<double>(sample) + 0.5) / static_cast<double>(count));
    if (!(position >= -1 && position <= static_cast<double>(extent))) return {};
    const double inside = std::clamp(position, 0.0, static_cast<double>(extent - 1)),
                 low = std::floor(inside);
    const auto pixel = static_cast<int64_t>(low);
    return {{pixel, std::min(pixel + 1, extent - 1)}, {1 - (inside - low), inside - low}};
  }

  double start, bin_size;
  int64_t count;
};

class RoiAlignKernel : public sdk::Kernel {
 public:
  explicit RoiAlignKernel(const Problem& problem)
      : codec_(problem.output()),
        input_(problem.tensors[0]),
        output_(problem.output()),
        scale_(static_cast<float>(problem.operations[0].Floats("scale")[0])),
        samples_(static_cast<float>(problem.operations[0].Int("samples"))),
        half_pixel_(problem.operations[0].Int("half_pixel") != 0),
        largest_(problem.operations[0].Text("mode") == "MAX") {}

  void Run(const Call& call) const override {
    for (int64_t box = 0; box < output_.batch; ++box) {
      CheckedIndex(call.tensor<int64_t>(2)[box], input_.batch);
      const int64_t samples = std::max(Sample(call, box, 0).count * output_.width,
                                       Sample(call, box, 1).count * output_.height);
      if (samples > static_cast<int64_t>(kMostSamples)) {
        throw sdk::Error(
            QUERN_INVALID_ARGUMENT,
            std::format("box {} needs over {} samples along a side", box, kMostSamples));
      }
    }
    call.ParallelFor(output_.batch * output_.channels, [&](int64_t plane, int64_t) {
      const int64_t box = plane / output_.channels, channel = plane % output_.channels;
      const int64_t source =
          input_.Offset(CheckedIndex(call.tensor<int64_t>(2)[box], input_.batch), 0, 0, channel);
      const Sampling columns = Sample(call, box, 0), rows = Sample(call, box, 1);
      for (int64_t y = 0; y < output_.height; ++y) {
        for (int64_t x = 0; x < output_.width; ++x)
          codec_.StoreReal(call.tensor(3), output_.Offset(box, y, x, channel),
                           Pool(call, source, rows, columns, y, x));
      }
    });
  }

 private:
  // A box is x1, y1, x2, y2. In float32, where other engines decide the count.
  Sampling Sample(const Call& call, int64_t box, int64_t axis) const {
    const auto edge = [&](int64_t i) {
      return static_cast<float>(codec_.Real(call.tensor(1), box * 4 + i)) * scale_ -
             (half_pixel_ ? 0.5F : 0);
    };
    const float length = edge(axis + 2) - edge(axis);
    const float bin_size = (half_pixel_ ? length : std::max(length, 1.0F)) /
                           static_cast<float>(axis == 0 ? output_.width : output_.height);
    const double count = samples_ > 0 ? samples_ : std::ceil(bin_size);
    return {edge(axis), bin_size,
            static_cast<int64_t>(std::fmin(std::fmax(count, 0), 2 * kMostSamples))};
  }

  double Pool(const Call& call, int64_t source, const Sampling& rows, const Sampling& columns,
              int64_t y, int64_t x) const {
    const int64_t count = rows.count * columns.count;
    if (count == 0) return 0;
    double sum = 0, most = -INFINITY;
    for (int64_t sample = 0; sample < count; ++sample) {
      const Sampling::Neighbours row = rows.At(y, sample / columns.count, input_.height);
      const Sampling::Neighbours column = columns.At(x, sample % columns.count, input_.width);
      for (int corner = 0; corner < 4; ++corner) {
        // As ONNX defines it, the maximum is over these weighted terms.
        const double weight = row.weights[corner / 2] * column.weights[corner % 2];
        const int64_t pixel = input_.Offset(0, row.pixels[corner / 2], column.pixels[corner % 2]);
        // A pixel with no weight is outside the sample, so it does not count even if it is NaN.
        const double term = weight == 0 ? 0 : weight * codec_.Real(call.tensor(0), source + pixel);
        sum += term;
        most = sdk::Greater(most, term);
      }
    }
    return largest_ ? most : sum / static_cast<double>(count);
  }

  const Codec codec_;
  const sdk::Image input_, output_;
  const float scale_, samples_;
  const bool half_pixel_, largest_;
};

}  // namespace

void NaiveRoiAlign(const Problem& problem, Candidates& candidates) {
  if (problem.Single("RoiAlign", {"half_pixel", "mode", "samples", "scale", "size"}) != nullptr)
    AddDenseNaive<RoiAlignKernel>(problem, candidates);
}

}  // namespace quern::cpu
