#include "plugins/sdk/layer_normalization.h"

#include "plugins/cuda/common/floats.cuh"
#include "plugins/cuda/common/indexing.h"
#include "plugins/cuda/common/teams.cuh"

namespace quern::cuda {
namespace {

// Sums are in double precision, which holds the square of any float.
template <typename T>
struct NormalizeRows {
  static constexpr int kThreads = Teams::kThreads;
  using Mode = sdk::LayerNormalization::Mode;

  __device__ void operator()() const {
    const int row = std::max(teams.line(), 0), end = teams.line() >= 0 ? length : 0;
    const T* from = input + rows.Offset(0, row);
    T* to = output + rows.Offset(1, row);
    const auto read = [&](int i) -> double { return static_cast<float>(from[i * input_step]); };

    double mean = 0, spread = 0;
    if (mode == Mode::kStandard) {
      for (int i = teams.member(); i < end; i += teams.size()) mean += read(i);
      mean = teams.Sum(mean) / length;
    }
    for (int i = teams.member(); i < end; i += teams.size()) {
      const double distance = fabs(read(i) - mean);
      spread += mode == Mode::kL1 ? distance : distance * distance;
    }
    spread = teams.Sum(spread);
    const bool is_norm = mode == Mode::kL1 || mode == Mode::kL2;
    const double whole = (is_norm ? spread : spread / length) + epsilon;
    const double factor = is_norm && whole == 0 ? 1 : 1 / (mode == Mode::kL1 ? whole : sqrt(whole));
    for (int i = teams.member(); i < end; i += teams.size()) {
      auto value = static_cast<float>((read(i) - mean) * factor);
      if (scale != nullptr) value *= static_cast<float>(scale[i * scale_step]);
      if (bias != nullptr) value += static_cast<float>(bias[i * bias_step]);
      to[i * output_step] = static_cast<T>(value);
    }
  }

  const T *input, *scale, *bias;
  T* output;
  int64_t input_step, scale_step, bias_step, output_step;
  int length;
  Mode mode;
  double epsilon;
  Walk<2> rows;
  Teams teams;
};

}  // namespace

void LayerNormalization(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::LayerNormalization> parsed = sdk::LayerNormalization::Parse(problem);
  if (!parsed || !IsAllFloat(problem)) return;
  AddCandidate(candidates, "teams", [n = *parsed, tensors = problem.tensors](const Call& call) {
    const auto step = [&](int64_t index) { return index < 0 ? 0 : tensors[index].strides.back(); };
    const Teams teams(n.rows.elements(), n.count, step(0) == 1);
    WithFloatType(tensors[0].data_type, [&]<typename T>() {
      Launch(
          call, teams.blocks(),
          NormalizeRows<T>{call.tensor<T>(0), call.tensor<T>(n.scale_index),
                           call.tensor<T>(n.bias_index), call.tensor<T>(n.output_index), step(0),
                           step(n.scale_index), step(n.bias_index), step(n.output_index),
                           static_cast<int>(n.count), n.mode, n.epsilon, Walk<2>(n.rows), teams});
    });
  });
}

}  // namespace quern::cuda
