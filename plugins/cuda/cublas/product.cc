#include "plugins/cuda/cublas/product.h"

#include <algorithm>
#include <format>
#include <numeric>

#include "plugins/cuda/common/candidate.h"
#include "plugins/cuda/common/status.h"

namespace quern::cuda {
namespace {

// What NVIDIA recommends for Hopper.
constexpr uint64_t kMostWorkspaceBytes = 32 << 20;
constexpr int kMostAlgorithms = 4;

cudaDataType LibraryType(QuernDataType type) {
  return type == QUERN_FLOAT16 ? CUDA_R_16F
         : type == QUERN_INT8  ? CUDA_R_8I
         : type == QUERN_INT32 ? CUDA_R_32I
                               : CUDA_R_32F;
}

template <typename Setter, typename Target, typename Name, typename Value>
void Set(Setter setter, const Target& target, Name name, Value value) {
  Check(setter(target.get(), name, static_cast<const void*>(&value), sizeof(value)),
        "set an attribute");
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

Product::Operation Product::Describe(const void* bias) const {
  cublasLtMatmulDesc_t created = nullptr;
  Check(library_.create_operation(&created,
                                  is_integer_ ? CUBLAS_COMPUTE_32I
                                  : tf32_     ? CUBLAS_COMPUTE_32F_FAST_TF32
                                              : CUBLAS_COMPUTE_32F,
                                  is_integer_ ? CUDA_R_32I : CUDA_R_32F),
        "describe a product");
  Operation operation(created, library_.destroy_operation);
  const auto transposition = [&](sdk::Stacks::Operand operand) -> int32_t {
    return gemm_.AsColumns(operand)->own ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  Set(library_.set_operation, operation, CUBLASLT_MATMUL_DESC_TRANSA,
      transposition(sdk::Stacks::kRight));
  Set(library_.set_operation, operation, CUBLASLT_MATMUL_DESC_TRANSB,
      transposition(sdk::Stacks::kLeft));
  const cublasLtEpilogue_t epilogue =
      extras_.bias >= 0 ? (extras_.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                        : (extras_.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT);
  Set(library_.set_operation, operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
      static_cast<uint32_t>(epilogue));
  if (extras_.bias >= 0)
    Set(library_.set_operation, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  return operation;
}

Product::Product(const sdk::Problem& problem, Gemm gemm, Extras extras, bool tf32)
    : library_(CublasLibrary::Get()),
      gemm_(std::move(gemm)),
      extras_(extras),
      tf32_(tf32),
      is_integer_(!problem.output().is_float()) {
  cublasLtMatmulPreference_t preference = nullptr;
  Check(library_.create_preference(&preference), "describe a search");
  preference_.reset(preference, library_.destroy_preference);
  Set(library_.set_preference, preference_, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
      kMostWorkspaceBytes);
  // The other schemes add partial sums in the output's type, or in no fixed order.
  Set(library_.set_preference, preference_, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});

  const auto describe = [&](sdk::Stacks::Operand operand,
                            cublasLtMatmulPreferenceAttributes_t name) {
    const Gemm::Matrix& matrix = gemm_.matrices[operand];
    const sdk::Tensor& tensor = problem.tensors[matrix.index];
    const Gemm::Columns columns = *gemm_.AsColumns(operand);
    cublasLtMatrixLayout_t created = nullptr;
    Check(library_.create_layout(&created, LibraryType(tensor.data_type), columns.length,
                                 columns.count, columns.stride),
          "describe a matrix");
    Layout& layout = layouts_[operand];
    layout.reset(created, library_.destroy_layout);
    Set(library_.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int32_t>(gemm_.batch));
    Set(library_.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        matrix.batch_stride);
    int64_t step = std::gcd(matrix.batch_stride, columns.stride);
    for (const sdk::StridedLoop::Offsets& offsets : gemm_.calls)
      step = std::gcd(step, offsets[operand]);
    element_bytes_[operand] = sdk::ElementBytes(tensor.data_type);
    Set(library_.set_preference, preference_, name,
        static_cast<uint32_t>(std::gcd(tensor.alignment, step * element_bytes_[operand])));
  };
  describe(sdk::Stacks::kRight, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
  describe(sdk::Stacks::kLeft, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);
  describe(Added(), CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES);
  describe(sdk::Stacks::kOutput, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
}

std::vector<Product::Algorithm> Product::FindAlgorithms(cublasLtHandle_t handle) const {
  cublasLtMatmulHeuristicResult_t results[kMostAlgorithms] = {};
  int count = 0;
  // The heuristic reads only the alignment of the bias's address.
  alignas(32) static constexpr char kAddresses[32] = {};
  const cublasStatus_t status = library_.get_heuristic(
      handle, Describe(&kAddresses[16]).get(), layouts_[sdk::Stacks::kRight].get(),
      layouts_[sdk::Stacks::kLeft].get(), layouts_[Added()].get(),
      layouts_[sdk::Stacks::kOutput].get(), preference_.get(), kMostAlgorithms, results, &count);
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

void Product::Run(const sdk::Call& call, cublasLtHandle_t handle,
                  const Algorithm& algorithm) const {
  static constexpr float kReals[] = {0, 1};
  static constexpr int32_t kIntegers[] = {0, 1};
  const auto factor = [&](bool is_one) -> const void* {
    return is_integer_ ? static_cast<const void*>(&kIntegers[is_one ? 1 : 0])
                       : &kReals[is_one ? 1 : 0];
  };
  const Operation operation = Describe(call.tensor(extras_.bias));
  for (const sdk::StridedLoop::Offsets& offsets : gemm_.calls) {
    const auto first = [&](sdk::Stacks::Operand operand) {
      return call.tensor<std::byte>(gemm_.matrices[operand].index) +
             offsets[operand] * element_bytes_[operand];
    };
    using enum sdk::Stacks::Operand;
    Check(library_.multiply(
              handle, operation.get(), factor(true), first(kRight), layouts_[kRight].get(),
              first(kLeft), layouts_[kLeft].get(), factor(extras_.adds), first(Added()),
              layouts_[Added()].get(), first(kOutput), layouts_[kOutput].get(), &algorithm.settings,
              AlignedForLibrary(call.workspace()), algorithm.workspace_bytes, StreamOf(call)),
          "multiply");
  }
}

}  // namespace quern::cuda
