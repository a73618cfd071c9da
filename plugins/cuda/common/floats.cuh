// Kernels compute in float32, whether their tensors are float32 or float16.
#pragma once

#include <cuda_fp16.h>

#include <array>

#include "plugins/cuda/common/launch.cuh"
#include "plugins/cuda/common/packs.h"

namespace quern::cuda {

// What one instruction moves.
template <typename T, int kLanes>
struct alignas(sizeof(T) * kLanes) Pack {
  T lanes[kLanes];
};

template <int kLanes>
using Floats = std::array<float, kLanes>;

template <int kLanes, typename T>
__device__ Floats<kLanes> Load(const T* from) {
  const Pack<T, kLanes> pack = *reinterpret_cast<const Pack<T, kLanes>*>(from);
  Floats<kLanes> values;
  for (int i = 0; i < kLanes; ++i) values[i] = static_cast<float>(pack.lanes[i]);
  return values;
}

template <int kLanes, typename T>
__device__ void Store(const Floats<kLanes>& values, T* to) {
  Pack<T, kLanes> pack;
  for (int i = 0; i < kLanes; ++i) pack.lanes[i] = static_cast<T>(values[i]);
  *reinterpret_cast<Pack<T, kLanes>*>(to) = pack;
}

// Returns body.operator()<T>().
template <typename Body>
auto WithFloatType(QuernDataType type, Body body) {
  return type == QUERN_FLOAT16 ? body.template operator()<__half>()
                               : body.template operator()<float>();
}

// Returns body.operator()<T, kLanes>().
template <typename Body>
auto WithFloatPacks(QuernDataType type, bool packed, Body body) {
  return WithFloatType(type, [&]<typename T>() {
    return packed ? body.template operator()<T, kPackLanes>() : body.template operator()<T, 1>();
  });
}

}  // namespace quern::cuda
