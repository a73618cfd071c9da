#include "plugins/cuda/device/gpu.h"

#include <format>

#include "plugins/cuda/common/candidate.h"
#include "plugins/cuda/common/status.h"

namespace quern::cuda {
namespace {

constexpr int kLeastCapability = 8;

// With room for an index to overshoot by a tile, and for a window's arithmetic.
bool FitsIn32Bits(const Problem& problem) {
  constexpr int64_t kMostElements = INT32_MAX - (1 << 16), kMostWindowStep = 1 << 14;
  for (const sdk::Tensor& tensor : problem.tensors) {
    int64_t span = 1;
    for (int64_t axis = 0; axis < tensor.rank(); ++axis)
      span += std::max<int64_t>(tensor.shape[axis] - 1, 0) * std::abs(tensor.strides[axis]);
    if (std::max(span, tensor.elements()) > kMostElements) return false;
  }
  const sdk::Operation& first = problem.operations[0];
  for (const char* name : {"dilations", "pads", "strides"}) {
    if (!first.attributes.contains(name)) continue;
    if (std::ranges::any_of(first.Ints(name),
                            [](int64_t step) { return std::abs(step) > kMostWindowStep; }))
      return false;
  }
  return true;
}

std::string Describe(const cudaDeviceProp& properties) {
  int driver = 0, runtime = 0;
  Check(cudaDriverGetVersion(&driver), "ask for the driver's version");
  Check(cudaRuntimeGetVersion(&runtime), "ask for CUDA's version");
  return std::format("{}, sm_{}{}, {} SMs, CUDA {}.{} on driver {}.{}, {}, {}", &properties.name[0],
                     properties.major, properties.minor, properties.multiProcessorCount,
                     runtime / 1000, runtime % 1000 / 10, driver / 1000, driver % 1000 / 10,
                     Cudnn::Version(), Cublas::Version());
}

// UNAVAILABLE is for a machine without a GPU. One whose GPU cannot be used deserves a warning.
int CountGpus() {
  int count = 0, driver = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  if (status == cudaSuccess || status == cudaErrorNoDevice)
    throw sdk::Error(QUERN_UNAVAILABLE, cudaGetErrorString(cudaErrorNoDevice));
  if (status == cudaErrorStubLibrary ||
      (cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0))
    throw sdk::Error(QUERN_UNAVAILABLE, "there is no NVIDIA driver");
  throw sdk::Error(QUERN_INTERNAL, status == cudaErrorInsufficientDriver
                                       ? "the NVIDIA driver is too old for CUDA 13"
                                       : cudaGetErrorString(status));
}

}  // namespace

sdk::Devices Gpu::OpenAll() {
  const int count = CountGpus();
  sdk::Devices gpus;
  try {
    for (int index = 0; index < count; ++index) {
      cudaDeviceProp properties{};
      Check(cudaGetDeviceProperties(&properties, index), "read a GPU's properties");
      if (properties.major >= kLeastCapability)
        gpus.push_back(std::make_unique<Gpu>(index, properties));
    }
  } catch (const sdk::Error& error) {
    // There is a GPU, so a missing library is a fault.
    throw sdk::Error(QUERN_INTERNAL, error.what());
  }
  if (gpus.empty())
    throw sdk::Error(QUERN_UNIMPLEMENTED, "there is no GPU of compute capability 8.0 or later");
  return gpus;
}

Gpu::Gpu(int index, const cudaDeviceProp& properties) : index_(index) {
  kind = "cuda";
  for (char byte : properties.uuid.bytes) uuid += std::format("{:02x}", static_cast<uint8_t>(byte));
  description = Describe(properties);
  api = &GpuApi();
  memory_bytes = properties.totalGlobalMem;
}

void Gpu::Select() { Check(cudaSetDevice(index_), "select the GPU"); }

void Gpu::AddCandidatesUpTo(std::string_view name, const Problem& problem, Candidates& candidates) {
  if (!FitsIn32Bits(problem)) return;
  const Library libraries = [&](const Problem& own, Candidates& listed) {
    try {
      for (auto algorithm : {CudnnConvolution, CudnnMatMul, CudnnAttention})
        algorithm(cudnn_, name, own, listed);
      if (name.empty() || name.starts_with("cublaslt")) CublasProduct(cublas_, own, listed);
    } catch (const sdk::Error& error) {
      // Our own kernels do not need them.
      if (std::ranges::count(listed, "library", &Candidate::name) == 0)
        AddUnusable(listed, "library", std::string("failed: ") + error.what());
    }
  };
  if (IsAllFloat(problem)) libraries(problem, candidates);
  StagedByteProduct(libraries, problem, candidates);
  ProductWithSmallWeights(libraries, problem, candidates);
  for (sdk::Algorithm algorithm : kAlgorithms) algorithm(problem, candidates);
}

}  // namespace quern::cuda
