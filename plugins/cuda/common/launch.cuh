// A kernel is a struct of its arguments with an operator().
#pragma once

#include <cuda_runtime.h>

#include <cmath>

#include "plugins/cuda/common/candidate.h"
#include "plugins/cuda/common/status.h"

namespace quern::cuda {

// Without a count of blocks, ptxas spills registers to fit in more.
template <typename Body>
__global__ void __launch_bounds__(Body::kThreads, 2) Entry(const __grid_constant__ Body body) {
  body();
}

template <typename Body>
void Launch(const Call& call, int64_t blocks, const Body& body) {
  static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) <= 4096);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(Body::kThreads);
  config.stream = StreamOf(call);
  Check(cudaLaunchKernelEx(&config, Entry<Body>, body), "launch a kernel");
}

template <typename Body>
struct ThreadForEach {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const uint32_t index = blockIdx.x * kThreads + threadIdx.x;
    if (index < count) body(static_cast<int>(index));
  }

  Body body;
  uint32_t count;
};

// Calls body(index) for each index in [0, count).
template <typename Body>
void LaunchForEach(const Call& call, int64_t count, const Body& body) {
  if (count == 0) return;
  Launch(call, CeilDiv(count, ThreadForEach<Body>::kThreads),
         ThreadForEach<Body>{body, static_cast<uint32_t>(count)});
}

}  // namespace quern::cuda
