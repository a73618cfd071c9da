#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "plugins/sdk/algorithm.h"

namespace quern::cuda {

// Throws sdk::Error, or sdk::DeviceLost if the fault poisons the context. `action` reads as in
// "cannot launch a kernel".
void Check(cudaError_t status, const char* action);

inline cudaStream_t StreamOf(const sdk::Call& call) {
  return static_cast<cudaStream_t>(call.native_stream());
}

}  // namespace quern::cuda
