// Comes before each of the CUDA plugin's sources, so that a C++ compiler can take its kernels.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <typeinfo>

#include "test/emulated_gpu/controls.h"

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

inline int __syncthreads_or(int own) {
  static int any = 0;
  any = 0;
  __syncthreads();
  any |= own;
  __syncthreads();
  const int result = any;
  __syncthreads();
  return result;
}

float erfinvf(float x);
float erfcinvf(float x);

// The one shape of product that the plugin asks of the tensor cores. A thread holds both factors
// whole, and eight of the sums.
namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };

template <typename Use, int kRows, int kColumns, int kDepth, typename T, typename Order = void>
struct fragment {
  static_assert(kRows == 16 && kColumns == 16 && kDepth == 16);
  static_assert(
      std::is_same_v<
          Order,
          std::conditional_t<std::is_same_v<Use, matrix_a>, row_major,
                             std::conditional_t<std::is_same_v<Use, matrix_b>, col_major, void>>>);
  T x[std::is_same_v<Use, accumulator> ? 8 : 256];
};

inline void RequireAligned(const void* first, size_t stride_bytes) {
  quern::emulation::Require(reinterpret_cast<uintptr_t>(first) % 32 == 0 && stride_bytes % 16 == 0,
                            "a fragment is not aligned as the tensor cores need");
}
// Counts the elements of a fragment in row-major order.
inline unsigned OwnSum(unsigned i) { return threadIdx.x % 32 + i * 32; }

void fill_fragment(auto& sums, int value) { std::ranges::fill(sums.x, value); }

void load_matrix_sync(auto& factor, const signed char* first, unsigned stride) {
  RequireAligned(first, stride);
  for (size_t line = 0; line < 16; ++line)
    std::copy_n(first + line * stride, 16, &factor.x[line * 16]);
}

void mma_sync(auto& result, const auto& left, const auto& right, const auto& sums) {
  for (unsigned i = 0; i < 8; ++i) {
    auto sum = static_cast<uint32_t>(sums.x[i]);
    for (unsigned k = 0; k < 16; ++k)
      sum += left.x[OwnSum(i) / 16 * 16 + k] * right.x[OwnSum(i) % 16 * 16 + k];
    result.x[i] = static_cast<int>(sum);
  }
}

void store_matrix_sync(int* first, const auto& sums, unsigned stride, layout_t /*layout*/) {
  RequireAligned(first, stride * sizeof(int));
  for (unsigned i = 0; i < 8; ++i) first[OwnSum(i) / 16 * stride + OwnSum(i) % 16] = sums.x[i];
}

}  // namespace nvcuda::wmma
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
