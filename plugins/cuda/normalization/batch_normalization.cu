#include "plugins/cuda/common/codec.cuh"
#include "plugins/cuda/common/indexing.h"

namespace quern::cuda {
namespace {

struct NormalizeByChannel {
  enum Tensor { kInput, kScale, kBias, kMean, kVariance, kOutput, kTensors };

  __device__ float Read(Tensor tensor, int index) const {
    return codecs[tensor].Real(
        codecs[tensor].Load(tensors[tensor], walk.Offset(tensor + 1, index)));
  }

  __device__ void operator()(int index) const {
    const float factor = Read(kScale, index) / sqrtf(Read(kVariance, index) + epsilon);
    const float value = (Read(kInput, index) - Read(kMean, index)) * factor + Read(kBias, index);
    codecs[kOutput].Store(tensors[kOutput], walk.Offset(0, index), codecs[kOutput].OfReal(value));
  }

  // Over the output, and then the inputs.
  Walk<kTensors> walk;
  float epsilon;
  Codec codecs[kTensors];
  void* tensors[kTensors] = {};
};

}  // namespace

void BatchNormalization(const Problem& problem, Candidates& candidates) {
  const sdk::Operation* operation = problem.Single("BatchNormalization", {"epsilon"});
  if (operation == nullptr || !std::ranges::all_of(problem.tensors, Codec::Knows)) return;
  const sdk::Tensor& output = problem.output();
  std::vector<Dims> strides = {output.strides, problem.tensors[0].strides};
  for (const sdk::Tensor& list : std::span(problem.tensors).subspan(1, 4))
    strides.emplace_back(output.rank())[1] = list.strides[0];
  NormalizeByChannel body{
      Walk<NormalizeByChannel::kTensors>(sdk::StridedLoop(output.shape, strides)),
      static_cast<float>(operation->Floats("epsilon")[0])};
  for (size_t i = 0; i < problem.tensors.size(); ++i) body.codecs[i] = Codec(problem.tensors[i]);
  AddCandidate(candidates, "elements", [body, count = output.elements()](const Call& call) {
    NormalizeByChannel own = body;
    for (int i = 0; i < NormalizeByChannel::kTensors; ++i) own.tensors[i] = call.tensor(i);
    LaunchForEach(call, count, own);
  });
}

}  // namespace quern::cuda
