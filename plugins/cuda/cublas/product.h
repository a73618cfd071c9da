#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plugins/cuda/cublas/gemm.h"
#include "plugins/cuda/cublas/library.h"

namespace quern::cuda {

// Throws sdk::Error. `action` reads as in "cannot multiply".
void Check(cublasStatus_t status, const char* action);

// A Gemm as cuBLASLt's descriptors, which need no GPU to build. cuBLASLt is column-major,
// so it is given the transposed problem: the right matrix times the left. Immutable.
class Product {
 public:
  struct Algorithm {
    // From its settings, never from its place in a list.
    std::string name;
    cublasLtMatmulAlgo_t settings;
    int64_t workspace_bytes;
  };

  // What the library does besides the sums. The addend is the Gemm's.
  struct Extras {
    int64_t bias = -1;
    bool adds = false, relu = false;
  };

  Product(const sdk::Problem& problem, Gemm gemm, Extras extras, bool tf32);

  // It holds the bias's address, so each run has its own.
  using Operation = std::shared_ptr<cublasLtMatmulDescOpaque_t>;
  Operation Describe(const void* bias) const;

  // The best few, in the heuristic's order.
  std::vector<Algorithm> FindAlgorithms(cublasLtHandle_t handle) const;
  void Run(const sdk::Call& call, cublasLtHandle_t handle, const Algorithm& algorithm) const;

 private:
  using Layout = std::shared_ptr<cublasLtMatrixLayoutOpaque_t>;

  // Of the tensor that the library adds, which it wants described even if that is none.
  sdk::Stacks::Operand Added() const {
    return extras_.adds ? sdk::Stacks::kAddend : sdk::Stacks::kOutput;
  }

  const CublasLibrary& library_;
  Gemm gemm_;
  Extras extras_;
  bool tf32_, is_integer_;
  std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> preference_;
  std::array<Layout, sdk::Stacks::kOperands> layouts_;
  std::array<int64_t, sdk::Stacks::kOperands> element_bytes_{};
};

}  // namespace quern::cuda
