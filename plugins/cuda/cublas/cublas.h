#pragma once

#include <mutex>

#include "plugins/cuda/algorithms.h"
#include "plugins/cuda/cublas/library.h"

namespace quern::cuda {

// One GPU's cuBLASLt handle, which streams may share. Thread-safe.
class Cublas {
 public:
  // "cuBLASLt 13.1.0". Throws QUERN_UNAVAILABLE if the library is missing.
  static std::string Version();

  // Made when first needed. The GPU must be selected.
  cublasLtHandle_t Handle();

 private:
  std::mutex mutex_;
  std::shared_ptr<cublasLtContext> handle_;
};

// Takes MatMul and 1x1 convolutions of floats, and MatMul of int8 with no zero points.
void CublasProduct(Cublas& cublas, const Problem& problem, Candidates& candidates);

}  // namespace quern::cuda
