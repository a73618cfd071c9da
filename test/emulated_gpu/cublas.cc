// A stand-in for cuBLASLt, with one algorithm.
#include <cstring>

#include "plugins/cuda/cublas/library.h"
#include "test/emulated_gpu/controls.h"
#include "test/emulated_gpu/floats.h"
#include "test/emulated_gpu/streams.h"

namespace quern::emulation {
namespace {

constexpr size_t kWorkspaceBytes = 500;

// Stands for each kind of descriptor.
struct Description {
  std::map<int, int64_t> attributes;
  bool tf32 = false, half = false;
  int64_t rows = 0, columns = 0, stride = 0;
};

Description& Cast(const void* descriptor) {
  return *static_cast<Description*>(const_cast<void*>(descriptor));
}

template <typename Handle>
cublasStatus_t Create(Handle* handle, Description description = {}) {
  *handle = reinterpret_cast<Handle>(new Description(std::move(description)));
  return CUBLAS_STATUS_SUCCESS;
}

constexpr auto kDestroy = [](auto handle) {
  delete &Cast(handle);
  return CUBLAS_STATUS_SUCCESS;
};

constexpr auto kSet = [](auto handle, auto name, const void* value, size_t bytes) {
  std::memcpy(&Cast(handle).attributes[name], value, bytes);
  return CUBLAS_STATUS_SUCCESS;
};

// Column-major.
struct Matrix {
  int64_t Index(int64_t batch, int64_t row, int64_t column) const {
    if (transposed) std::swap(row, column);
    Require(row < layout.rows && column < layout.columns && layout.stride >= layout.rows,
            "a product's matrices do not fit together");
    return batch * batch_stride + column * layout.stride + row;
  }

  Description layout;
  bool transposed = false;
  int64_t batch_stride = layout.attributes.at(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
};

cublasStatus_t Multiply(cublasLtHandle_t, cublasLtMatmulDesc_t described, const void* alpha,
                        const void* a_data, cublasLtMatrixLayout_t a_layout, const void* b_data,
                        cublasLtMatrixLayout_t b_layout, const void* beta, const void*,
                        cublasLtMatrixLayout_t, void* d_data, cublasLtMatrixLayout_t d_layout,
                        const cublasLtMatmulAlgo_t*, void* workspace, size_t workspace_bytes,
                        cudaStream_t stream) {
  Require(ReadFloat(alpha, 0, false) == 1 && ReadFloat(beta, 0, false) == 0,
          "a scaled product is not emulated");
  Require(workspace_bytes >= kWorkspaceBytes && reinterpret_cast<intptr_t>(workspace) % 256 == 0,
          "cuBLASLt's workspace is too small, or not aligned");
  const Description& operation = Cast(described);
  const Matrix a{Cast(a_layout),
                 operation.attributes.at(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T};
  const Matrix b{Cast(b_layout),
                 operation.attributes.at(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T};
  const Matrix d{Cast(d_layout)};
  const auto run = [=, tf32 = operation.tf32] {
    std::memset(workspace, 0xFF, kWorkspaceBytes);
    const auto [rows, columns] = std::pair(d.layout.rows, d.layout.columns);
    for (int64_t i = 0;
         i < d.layout.attributes.at(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) * rows * columns; ++i) {
      const int64_t row = i % rows, column = i / rows % columns, batch = i / rows / columns;
      float sum = 0;
      for (int64_t k = 0; k < (a.transposed ? a.layout.rows : a.layout.columns); ++k) {
        sum += ReadFloat(a_data, a.Index(batch, row, k), a.layout.half, tf32) *
               ReadFloat(b_data, b.Index(batch, k, column), b.layout.half, tf32);
      }
      WriteFloat(d_data, d.Index(batch, row, column), d.layout.half, sum);
    }
  };
  return EnqueueKernel(stream, 1e-5, run) == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                                                         : CUBLAS_STATUS_EXECUTION_FAILED;
}

constexpr cuda::CublasLibrary kLibrary = {
    .get_version = []() -> size_t { return CUBLAS_VERSION; },
    .get_status_string = [](cublasStatus_t) { return "refused"; },
    .create = [](cublasLtHandle_t* handle) { return Create(handle); },
    .destroy = kDestroy,
    .create_operation =
        [](cublasLtMatmulDesc_t* handle, cublasComputeType_t compute, cudaDataType_t) {
          return Create(handle, {.tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32});
        },
    .set_operation = kSet,
    .destroy_operation = kDestroy,
    .create_layout =
        [](cublasLtMatrixLayout_t* handle, cudaDataType type, uint64_t rows, uint64_t columns,
           int64_t stride) {
          return Create(handle, {.half = type == CUDA_R_16F,
                                 .rows = static_cast<int64_t>(rows),
                                 .columns = static_cast<int64_t>(columns),
                                 .stride = stride});
        },
    .set_layout = kSet,
    .destroy_layout = kDestroy,
    .create_preference = [](cublasLtMatmulPreference_t* handle) { return Create(handle); },
    .set_preference = kSet,
    .destroy_preference = kDestroy,
    .get_heuristic =
        [](auto, auto, auto, auto, auto, auto, auto, int, cublasLtMatmulHeuristicResult_t* results,
           int* count) {
          results[0].workspaceSize = kWorkspaceBytes;
          *count = 1;
          return CUBLAS_STATUS_SUCCESS;
        },
    .get_algorithm_setting = [](auto, auto, void*, size_t,
                                size_t*) { return CUBLAS_STATUS_SUCCESS; },
    .multiply = Multiply};

}  // namespace
}  // namespace quern::emulation

const quern::cuda::CublasLibrary& quern::cuda::CublasLibrary::Get() { return emulation::kLibrary; }
