// Blends by the same tables as the CPU, which packing copies to the device.
#include "plugins/cuda/common/floats.cuh"
#include "plugins/cuda/common/indexing.h"
#include "plugins/sdk/resampling.h"

namespace quern::cuda {
namespace {

using Tap = sdk::Resampling::Tap;

constexpr int kMostResizedAxes = 3;

struct Axes {
  struct Resized {
    int taps = 0, first_tap = 0;
  };

  // Operands 0 and 1 are the output and the input's unchanged axes. The rest count along one
  // resized axis each.
  Walk<2 + kMostResizedAxes> walk;
  Resized resized[kMostResizedAxes];
};

std::optional<Axes> FindAxes(const Problem& problem, const sdk::Resampling& resampling) {
  const sdk::Tensor& output = problem.output();
  std::vector<Dims> strides = {output.strides, problem.tensors[0].strides};
  std::vector<Axes::Resized> resized;
  for (int64_t i = 0; i < output.rank(); ++i) {
    const sdk::Resampling::Axis& axis = resampling.axes()[i];
    if (!axis.changes) continue;
    strides[1][i] = 0;
    strides.emplace_back(output.rank())[i] = 1;
    resized.push_back({static_cast<int>(axis.taps), static_cast<int>(axis.first_tap)});
  }
  if (resized.size() > kMostResizedAxes || resampling.total_taps() > INT32_MAX) return {};
  Axes axes{Walk<2 + kMostResizedAxes>(sdk::StridedLoop(output.shape, strides))};
  std::ranges::copy(resized, axes.resized);
  return axes;
}

template <typename T>
struct BlendElement {
  template <int kAxis>
  __device__ float Blend(int index, const T* from) const {
    if constexpr (kAxis < kMostResizedAxes) {
      const Axes::Resized& axis = axes.resized[kAxis];
      if (axis.taps > 0) {
        const Tap* own = taps + axis.first_tap + axes.walk.Offset(2 + kAxis, index) * axis.taps;
        float sum = 0;
        for (int i = 0; i < axis.taps; ++i) {
          // An infinity that has no weight must not become NaN.
          const auto weight = static_cast<float>(own[i].weight);
          if (weight != 0) sum = fmaf(weight, Blend<kAxis + 1>(index, from + own[i].offset), sum);
        }
        return sum;
      }
    }
    return static_cast<float>(*from);
  }

  __device__ void operator()(int index) const {
    output[axes.walk.Offset(0, index)] =
        static_cast<T>(Blend<0>(index, input + axes.walk.Offset(1, index)));
  }

  const T* input;
  T* output;
  const Tap* taps;
  Axes axes;
};

void UploadTables(const Call& call, const sdk::Resampling& resampling) {
  std::vector<Tap> taps(resampling.total_taps());
  resampling.WriteTables(taps.data());
  // A copy from pageable memory has read it by the time that it returns.
  Check(cudaMemcpyAsync(call.packed(), taps.data(), taps.size() * sizeof(Tap),
                        cudaMemcpyHostToDevice, StreamOf(call)),
        "copy a table to the GPU");
}

}  // namespace

void Resize(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Resampling> resampling = sdk::Resampling::Parse(problem);
  if (!resampling || resampling->crops() || !IsAllFloat(problem)) return;
  const std::optional<Axes> axes = FindAxes(problem, *resampling);
  if (!axes) return;
  const auto run = [axes = *axes, output = problem.output()](const Call& call) {
    WithFloatType(output.data_type, [&]<typename T>() {
      LaunchForEach(call, output.elements(),
                    BlendElement<T>{call.tensor<T>(0), call.tensor<T>(1),
                                    static_cast<const Tap*>(call.packed()), axes});
    });
  };
  resampling->Declare(AddCandidate(candidates, "tabulated", run, [resampling](const Call& call) {
    UploadTables(call, *resampling);
  }));
}

}  // namespace quern::cuda
