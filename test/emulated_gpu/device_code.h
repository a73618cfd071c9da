// Comes before each of the CUDA plugin's sources, so that a C++ compiler can take its kernels.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <functional>
#include <typeinfo>

namespace quern::emulation {

cudaError_t LaunchKernel(const cudaLaunchConfig_t& config, std::function<void()> thread,
                         const char* name);
void Barrier();

// The kernel gets a copy of its argument, as on a GPU.
template <typename Argument>
cudaError_t LaunchKernel(const cudaLaunchConfig_t* config, void (*kernel)(Argument),
                         const Argument& argument) {
  return LaunchKernel(*config, [kernel, argument] { kernel(argument); }, typeid(Argument).name());
}

}  // namespace quern::emulation

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's names.
#define cudaLaunchKernelEx quern::emulation::LaunchKernel
#undef __launch_bounds__
#define __launch_bounds__(...)
// One block runs at a time. What the last one left stands in for uninitialized memory.
#undef __shared__
#define __shared__ static

extern uint3 threadIdx, blockIdx;

inline void __syncthreads() { quern::emulation::Barrier(); }

inline int __dp4a(int a, int b, int sum) {
  auto total = static_cast<uint32_t>(sum);
  for (int shift = 0; shift < 32; shift += 8)
    total += static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
  return static_cast<int>(total);
}

float erfinvf(float x);
float erfcinvf(float x);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
