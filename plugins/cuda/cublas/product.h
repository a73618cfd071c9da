#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plugins/cuda/cublas/library.h"
#include "plugins/sdk/matmul.h"

namespace quern::cuda {

// Throws sdk::Error. `action` reads as in "cannot multiply".
void Check(cublasStatus_t status, const char* action);

// A MatMul's sums as cuBLASLt's descriptors, which need no GPU to build. cuBLASLt is column-major,
// so it is given the transposed problem: the right matrix times the left. Immutable.
class Product {
 public:
  struct Algorithm {
    // From its settings, never from its place in a list.
    std::string name;
    cublasLtMatmulAlgo_t settings;
    int64_t workspace_bytes;
  };

  // Empty if cuBLASLt can take the strides.
  static std::string Refusal(const sdk::MatMul& matmul);

  Product(const sdk::MatMul& matmul, bool tf32);

  // The best few, in the heuristic's order.
  std::vector<Algorithm> FindAlgorithms(cublasLtHandle_t handle) const;
  void Run(cublasLtHandle_t handle, const Algorithm& algorithm, const void* left, const void* right,
           void* output, void* workspace, cudaStream_t stream) const;

 private:
  using Layout = std::shared_ptr<cublasLtMatrixLayoutOpaque_t>;

  const CublasLibrary& library_;
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation_;
  std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> preference_;
  Layout left_, right_, output_;
};

}  // namespace quern::cuda
