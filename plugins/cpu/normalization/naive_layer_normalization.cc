#include <cmath>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/codec.h"
#include "plugins/sdk/layer_normalization.h"

namespace quern::cpu {
namespace {

class LayerNormalizationKernel : public sdk::Kernel {
 public:
  LayerNormalizationKernel(const Problem& problem, sdk::LayerNormalization normalization)
      : normalization_(std::move(normalization)), codec_(problem.output()) {
    for (const sdk::Tensor& tensor : problem.tensors) steps_.push_back(tensor.strides.back());
  }

  void Run(const Call& call) const override {
    const auto normalize = [&](const sdk::StridedLoop::Offsets& at) {
      const auto read = [&](int64_t tensor, int64_t i) {
        return codec_.Real(call.tensor(tensor), (tensor == 0 ? at[0] : 0) + i * steps_[tensor]);
      };
      using Mode = sdk::LayerNormalization::Mode;
      const Mode mode = normalization_.mode;
      double sum = 0;
      for (int64_t i = 0; i < normalization_.count && mode == Mode::kStandard; ++i)
        sum += read(0, i);
      const double mean = sum / static_cast<double>(normalization_.count);
      // This type holds the square of any double.
      long double spread = 0;
      for (int64_t i = 0; i < normalization_.count; ++i) {
        const long double distance = std::abs(read(0, i) - mean);
        spread += mode == Mode::kL1 ? distance : distance * distance;
      }
      const long double divisor = normalization_.Divisor(spread);
      for (int64_t i = 0; i < normalization_.count; ++i) {
        auto value = static_cast<double>((read(0, i) - mean) / divisor);
        if (normalization_.scale_index >= 0) value *= read(normalization_.scale_index, i);
        if (normalization_.bias_index >= 0) value += read(normalization_.bias_index, i);
        codec_.StoreReal(call.tensor(normalization_.output_index), at[1] + i * steps_.back(),
                         value);
      }
    };
    normalization_.rows.ParallelElements(call, normalize, normalization_.RowsPerTask());
  }

 private:
  const sdk::LayerNormalization normalization_;
  const Codec codec_;
  // Of each tensor's last axis.
  Dims steps_;
};

}  // namespace

void NaiveLayerNormalization(const Problem& problem, Candidates& candidates) {
  if (const auto normalization = sdk::LayerNormalization::Parse(problem))
    candidates.push_back(Naive<LayerNormalizationKernel>(problem, *normalization));
}

}  // namespace quern::cpu
