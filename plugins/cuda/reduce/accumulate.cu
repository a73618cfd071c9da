// Running sums and products, a line to a thread, so that each total is rounded as on the CPU.
// Models use them on masks and positions, which are short.
#include "plugins/cuda/common/codec.cuh"
#include "plugins/cuda/common/indexing.h"

namespace quern::cuda {
namespace {

struct AccumulateLine {
  __device__ Cell Combine(Cell total, Cell term) const {
    if (codec.is_real()) {
      const float x = codec.Real(total), y = codec.Real(term);
      return codec.OfReal(multiplies ? x * y : x + y);
    }
    const auto x = static_cast<uint64_t>(total);
    return codec.OfInteger(multiplies ? x * term : x + term);
  }

  __device__ void operator()(int line) const {
    Cell total = codec.OfReal(multiplies ? 1 : 0);
    for (int step = 0; step < length; ++step) {
      const int i = reverse ? length - 1 - step : step;
      const Cell before = total;
      total = Combine(total, codec.Load(input, lines.Offset(0, line) + i * input_stride));
      codec.Store(output, lines.Offset(1, line) + i * output_stride, exclusive ? before : total);
    }
  }

  Codec codec;
  Walk<2> lines;
  int length, input_stride, output_stride;
  bool multiplies, exclusive, reverse;
  const void* input = nullptr;
  void* output = nullptr;
};

}  // namespace

void Accumulate(const Problem& problem, Candidates& candidates) {
  const sdk::Operation* operation =
      problem.Single("Accumulate", {"axis", "exclusive", "mode", "reverse"});
  if (operation == nullptr || !Codec::Knows(problem.output())) return;
  const sdk::Tensor &input = problem.tensors[0], &output = problem.output();
  const int64_t axis = operation->Int("axis");
  const sdk::StridedLoop lines = sdk::StridedLoop::AroundAxis(input, output, axis);
  const AccumulateLine body{Codec(output),
                            Walk<2>(lines),
                            static_cast<int>(input.shape[axis]),
                            static_cast<int>(input.strides[axis]),
                            static_cast<int>(output.strides[axis]),
                            operation->Text("mode") == "MUL",
                            operation->Int("exclusive") != 0,
                            operation->Int("reverse") != 0};
  AddCandidate(candidates, "lines", [body, count = lines.elements()](const Call& call) {
    AccumulateLine own = body;
    own.input = call.tensor(0);
    own.output = call.tensor(1);
    LaunchForEach(call, count, own);
  });
}

}  // namespace quern::cuda
