#include "plugins/cuda/cublas/product.h"

#include <algorithm>
#include <format>
#include <numeric>

#include "plugins/sdk/stacks.h"

namespace quern::cuda {
namespace {

// What NVIDIA recommends for Hopper.
constexpr uint64_t kMostWorkspaceBytes = 32 << 20;
constexpr int kMostAlgorithms = 4;

// A matrix as columns of neighbouring elements.
struct Columns {
  int64_t length, count, stride;
  // Whether they are the matrix's own columns, and not its rows.
  bool own;
};

std::optional<Columns> AsColumns(const sdk::Matrices& matrices) {
  const int64_t rows = *(matrices.tensor.shape.end() - 2), columns = matrices.tensor.shape.back();
  const auto view = [](Columns c, int64_t element_stride) -> std::optional<Columns> {
    if (c.count == 1) c.stride = c.length;
    return (c.length == 1 || element_stride == 1) && c.stride >= c.length ? std::optional(c)
                                                                          : std::nullopt;
  };
  const std::optional<Columns> by_rows =
      view({columns, rows, matrices.row_stride, false}, matrices.column_stride);
  return by_rows ? by_rows
                 : view({rows, columns, matrices.column_stride, true}, matrices.row_stride);
}

template <typename Setter, typename Target, typename Name, typename Value>
void Set(Setter setter, const Target& target, Name name, Value value) {
  Check(setter(target.get(), name, &value, sizeof(value)), "set an attribute");
}

template <typename Value>
Value Setting(const cublasLtMatmulAlgo_t& algorithm, cublasLtMatmulAlgoConfigAttributes_t name) {
  Value value = 0;
  size_t written = 0;
  Check(
      CublasLibrary::Get().get_algorithm_setting(&algorithm, name, &value, sizeof(value), &written),
      "describe an algorithm");
  return value;
}

std::string NameOf(const cublasLtMatmulAlgo_t& algorithm) {
  std::string name =
      std::format("algorithm{}", Setting<int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_ID));
  for (auto setting : {CUBLASLT_ALGO_CONFIG_TILE_ID, CUBLASLT_ALGO_CONFIG_STAGES_ID,
                       CUBLASLT_ALGO_CONFIG_SPLITK_NUM, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME,
                       CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION}) {
    name += std::format("_{}", Setting<uint32_t>(algorithm, setting));
  }
  for (auto setting : {CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID})
    name += std::format("_{}", Setting<uint16_t>(algorithm, setting));
  return name;
}

}  // namespace

void Check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw sdk::Error(status == CUBLAS_STATUS_ALLOC_FAILED ? QUERN_RESOURCE_EXHAUSTED : QUERN_INTERNAL,
                   std::format("cuBLASLt cannot {}: {}", action,
                               CublasLibrary::Get().get_status_string(status)));
}

std::string Product::Refusal(const sdk::MatMul& m) {
  if (m.depth == 0) return "has nothing to multiply";
  const std::optional<Columns> output = AsColumns(m.output);
  if (!AsColumns(m.left) || !AsColumns(m.right) || !output || output->own)
    return "needs contiguous rows or columns, and contiguous rows in the output";
  return sdk::Stacks::Of(m).axes().size() == 1 ? "" : "needs evenly spaced matrices";
}

Product::Product(const sdk::MatMul& m, bool tf32) : library_(CublasLibrary::Get()) {
  cublasLtMatmulDesc_t operation = nullptr;
  Check(library_.create_operation(
            &operation, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
        "describe a product");
  operation_.reset(operation, library_.destroy_operation);
  const auto transposition = [](const sdk::Matrices& matrices) -> int32_t {
    return AsColumns(matrices)->own ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  Set(library_.set_operation, operation_, CUBLASLT_MATMUL_DESC_TRANSA, transposition(m.right));
  Set(library_.set_operation, operation_, CUBLASLT_MATMUL_DESC_TRANSB, transposition(m.left));

  cublasLtMatmulPreference_t preference = nullptr;
  Check(library_.create_preference(&preference), "describe a search");
  preference_.reset(preference, library_.destroy_preference);
  Set(library_.set_preference, preference_, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
      kMostWorkspaceBytes);
  // The other schemes add partial sums in the output's type, or in no fixed order.
  Set(library_.set_preference, preference_, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});

  const sdk::StridedLoop::Axis stack = sdk::Stacks::Of(m).row();
  const auto describe =
      [&](const sdk::Matrices& matrices, sdk::Stacks::Operand operand,
          std::initializer_list<cublasLtMatmulPreferenceAttributes_t> alignments) {
        const sdk::Tensor& tensor = matrices.tensor;
        const Columns columns = *AsColumns(matrices);
        cublasLtMatrixLayout_t created = nullptr;
        Check(library_.create_layout(&created,
                                     tensor.data_type == QUERN_FLOAT16 ? CUDA_R_16F : CUDA_R_32F,
                                     columns.length, columns.count, columns.stride),
              "describe a matrix");
        Layout layout(created, library_.destroy_layout);
        Set(library_.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
            static_cast<int32_t>(stack.extent));
        Set(library_.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
            stack.strides[operand]);
        const int64_t alignment =
            std::gcd(tensor.alignment, std::gcd(stack.strides[operand], columns.stride) *
                                           sdk::ElementBytes(tensor.data_type));
        for (auto name : alignments)
          Set(library_.set_preference, preference_, name, static_cast<uint32_t>(alignment));
        return layout;
      };
  right_ = describe(m.right, sdk::Stacks::kRight, {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES});
  left_ = describe(m.left, sdk::Stacks::kLeft, {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES});
  output_ = describe(
      m.output, sdk::Stacks::kOutput,
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES});
}

std::vector<Product::Algorithm> Product::FindAlgorithms(cublasLtHandle_t handle) const {
  cublasLtMatmulHeuristicResult_t results[kMostAlgorithms] = {};
  int count = 0;
  const cublasStatus_t status =
      library_.get_heuristic(handle, operation_.get(), right_.get(), left_.get(), output_.get(),
                             output_.get(), preference_.get(), kMostAlgorithms, results, &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  Check(status, "find algorithms");
  std::vector<Algorithm> algorithms;
  for (const cublasLtMatmulHeuristicResult_t& result : std::span(results, count)) {
    if (result.state != CUBLAS_STATUS_SUCCESS) continue;
    std::string name = NameOf(result.algo);
    if (std::ranges::count(algorithms, name, &Algorithm::name) == 0)
      algorithms.push_back(
          {std::move(name), result.algo, static_cast<int64_t>(result.workspaceSize)});
  }
  return algorithms;
}

void Product::Run(cublasLtHandle_t handle, const Algorithm& algorithm, const void* left,
                  const void* right, void* output, void* workspace, cudaStream_t stream) const {
  const float one = 1, zero = 0;
  Check(library_.multiply(handle, operation_.get(), &one, right, right_.get(), left, left_.get(),
                          &zero, output, output_.get(), output, output_.get(), &algorithm.settings,
                          workspace, algorithm.workspace_bytes, stream),
        "multiply");
}

}  // namespace quern::cuda
