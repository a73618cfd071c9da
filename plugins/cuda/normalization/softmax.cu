#include "plugins/cuda/common/floats.cuh"
#include "plugins/cuda/common/indexing.h"
#include "plugins/cuda/common/teams.cuh"

namespace quern::cuda {
namespace {

template <typename T>
struct NormalizeLines {
  static constexpr int kThreads = Teams::kThreads;

  __device__ void operator()() const {
    const int line = std::max(teams.line(), 0), end = teams.line() >= 0 ? length : 0;
    const T* from = input + lines.Offset(0, line);
    T* to = output + lines.Offset(1, line);
    const auto read = [&](int i) { return static_cast<float>(from[i * input_stride]); };

    float most = -INFINITY;
    for (int i = teams.member(); i < end; i += teams.size()) most = fmaxf(most, read(i));
    most = teams.Greatest(most);
    double sum = 0;
    for (int i = teams.member(); i < end; i += teams.size()) sum += expf(read(i) - most);
    const auto total = static_cast<float>(teams.Sum(sum));
    for (int i = teams.member(); i < end; i += teams.size()) {
      const float x = read(i) - most;
      to[i * output_stride] = static_cast<T>(is_logarithm ? x - logf(total) : expf(x) / total);
    }
  }

  const T* input;
  T* output;
  int length;
  int64_t input_stride, output_stride;
  Walk<2> lines;
  Teams teams;
  bool is_logarithm;
};

}  // namespace

void Softmax(const Problem& problem, Candidates& candidates) {
  const bool is_logarithm = problem.operations[0].name == "LogSoftmax";
  const sdk::Operation* operation =
      problem.Single(is_logarithm ? "LogSoftmax" : "Softmax", {"axis"});
  if (operation == nullptr || !IsAllFloat(problem)) return;
  const int64_t axis = operation->Int("axis");
  const sdk::Tensor &input = problem.tensors[0], &output = problem.output();
  const sdk::StridedLoop lines = sdk::StridedLoop::AroundAxis(input, output, axis);
  AddCandidate(candidates, "teams", [=](const Call& call) {
    const Teams teams(lines.elements(), input.shape[axis], input.strides[axis] == 1);
    WithFloatType(output.data_type, [&]<typename T>() {
      Launch(call, teams.blocks(),
             NormalizeLines<T>{call.tensor<T>(0), call.tensor<T>(1),
                               static_cast<int>(input.shape[axis]), input.strides[axis],
                               output.strides[axis], Walk<2>(lines), teams, is_logarithm});
    });
  });
}

}  // namespace quern::cuda
