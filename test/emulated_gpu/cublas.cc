// A stand-in for cuBLASLt, with one algorithm.
#include <cmath>
#include <cstring>
#include <numeric>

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
  bool tf32 = false;
  cudaDataType type = CUDA_R_32F;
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

  float Read(const void* base, int64_t index, bool tf32 = false) const {
    if (layout.type == CUDA_R_8I) return static_cast<const int8_t*>(base)[index];
    return ReadFloat(base, index, layout.type == CUDA_R_16F, tf32);
  }

  Description layout;
  bool transposed = false;
  int64_t batch_stride = layout.attributes.at(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
};

// As its manual says of int8.
bool Supports(const Description& operation, const Description& a, const Description& b,
              const Description& d) {
  return a.attributes.at(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) <= 65535 &&
         (a.type != CUDA_R_8I ||
          (operation.attributes.at(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T &&
           operation.attributes.at(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_N &&
           (a.stride | b.stride | a.rows | d.rows) % 4 == 0 && d.type == CUDA_R_32I));
}

cublasStatus_t Multiply(cublasLtHandle_t, cublasLtMatmulDesc_t described, const void* alpha,
                        const void* a_data, cublasLtMatrixLayout_t a_layout, const void* b_data,
                        cublasLtMatrixLayout_t b_layout, const void* beta, const void* c_data,
                        cublasLtMatrixLayout_t c_layout, void* d_data,
                        cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*,
                        void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  Require(workspace_bytes >= kWorkspaceBytes && reinterpret_cast<intptr_t>(workspace) % 256 == 0,
          "cuBLASLt's workspace is too small, or not aligned");
  Description operation = Cast(described);
  const Matrix a{Cast(a_layout),
                 operation.attributes.at(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T};
  const Matrix b{Cast(b_layout),
                 operation.attributes.at(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T};
  const Matrix c{Cast(c_layout)}, d{Cast(d_layout)};
  const bool is_integer = d.layout.type == CUDA_R_32I, half = d.layout.type == CUDA_R_16F;
  const auto factor = [&](const void* own) -> double {
    return is_integer ? static_cast<double>(*static_cast<const int32_t*>(own))
                      : ReadFloat(own, 0, false);
  };
  Require(factor(alpha) == 1 && (factor(beta) == 0 || factor(beta) == 1),
          "a scaled product is not emulated");
  const int64_t epilogue = operation.attributes.at(CUBLASLT_MATMUL_DESC_EPILOGUE);
  const auto* bias =
      std::bit_cast<const void*>(operation.attributes[CUBLASLT_MATMUL_DESC_BIAS_POINTER]);
  const auto run = [=, tf32 = operation.tf32, adds = factor(beta) == 1] {
    std::memset(workspace, 0xFF, kWorkspaceBytes);
    const auto [rows, columns] = std::pair(d.layout.rows, d.layout.columns);
    const int64_t depth = a.transposed ? a.layout.rows : a.layout.columns;
    // Each matrix is read once, since whole models run on this.
    const auto lines = [&](const Matrix& matrix, const void* data, int64_t batch, int64_t count,
                           bool are_rows) {
      std::vector<float> values(count * depth);
      for (int64_t line = 0; line < count; ++line) {
        for (int64_t k = 0; k < depth; ++k)
          values[line * depth + k] = matrix.Read(
              data, matrix.Index(batch, are_rows ? line : k, are_rows ? k : line), tf32);
      }
      return values;
    };
    for (int64_t batch = 0; batch < d.layout.attributes.at(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
         ++batch) {
      const std::vector<float> left = lines(a, a_data, batch, rows, true),
                               right = lines(b, b_data, batch, columns, false);
      for (int64_t i = 0; i < rows * columns; ++i) {
        const int64_t column = i % columns, row = i / columns, at = d.Index(batch, row, column);
        const float *x = left.data() + row * depth, *y = right.data() + column * depth;
        if (is_integer) {
          static_cast<int32_t*>(d_data)[at] =
              static_cast<int32_t>(std::transform_reduce(x, x + depth, y, 0.0));
          continue;
        }
        float sum = std::transform_reduce(x, x + depth, y, 0.0F);
        if (adds) sum += c.Read(c_data, c.Index(batch, row, column));
        if ((epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) sum += ReadFloat(bias, row, half);
        // Its manual does not say what becomes of NaN.
        if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0) sum = std::fmax(sum, 0.0F);
        WriteFloat(d_data, at, half, sum);
      }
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
          return Create(handle, {.type = type,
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
        [](auto, auto operation, auto a, auto b, auto, auto d, auto, int,
           cublasLtMatmulHeuristicResult_t* results, int* count) {
          results[0].workspaceSize = kWorkspaceBytes;
          *count = Supports(Cast(operation), Cast(a), Cast(b), Cast(d)) ? 1 : 0;
          return CUBLAS_STATUS_SUCCESS;
        },
    .get_algorithm_setting = [](auto, auto, void*, size_t,
                                size_t*) { return CUBLAS_STATUS_SUCCESS; },
    .multiply = Multiply};

}  // namespace
}  // namespace quern::emulation

const quern::cuda::CublasLibrary& quern::cuda::CublasLibrary::Get() { return emulation::kLibrary; }
