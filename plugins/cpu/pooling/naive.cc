#include <cmath>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/common/window_sweep.h"
#include "plugins/sdk/extremes.h"

namespace quern::cpu {
namespace {

class NaivePoolingKernel : public sdk::Kernel {
 public:
  NaivePoolingKernel(const sdk::Pooling& pooling, Codec codec) : pooling_(pooling), codec_(codec) {}

  void Run(const Call& call) const override {
    const sdk::Pooling& p = pooling_;
    ForEachOutputRow(call, p.output, [&](int64_t n, int64_t y, sdk::Range columns) {
      for (int64_t x = columns.begin; x < columns.end; ++x) {
        for (int64_t c = 0; c < p.output.channels; ++c) {
          if (call.IsAbandoned()) return;
          codec_.StoreReal(call.tensor(1), p.output.Offset(n, y, x, c),
                           Pool(call.tensor(0), n, y, x, c));
        }
      }
    });
  }

 private:
  double Pool(const void* input, int64_t n, int64_t y, int64_t x, int64_t c) const {
    const sdk::Pooling& p = pooling_;
    const sdk::Range y_taps = p.window.y.TapsWithin(y, 0, p.input.height);
    const sdk::Range x_taps = p.window.x.TapsWithin(x, 0, p.input.width);
    double sum = 0, most = -INFINITY;
    for (int64_t ky = y_taps.begin; ky < y_taps.end; ++ky) {
      for (int64_t kx = x_taps.begin; kx < x_taps.end; ++kx) {
        const double value = codec_.Real(
            input, p.input.Offset(n, p.window.y.Position(y, ky), p.window.x.Position(x, kx), c));
        sum += value;
        most = sdk::Greater(most, value);
      }
    }
    if (p.mode == sdk::Pooling::Mode::kMax) return most;
    return sum / static_cast<double>(p.Divisor(p.window.y, y, p.input.height) *
                                     p.Divisor(p.window.x, x, p.input.width));
  }

  const sdk::Pooling pooling_;
  const Codec codec_;
};

}  // namespace

void NaivePooling(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Pooling> pooling = sdk::Pooling::Parse(problem);
  if (pooling) candidates.push_back(Naive<NaivePoolingKernel>(*pooling, Codec(problem.output())));
}

}  // namespace quern::cpu
