// Matrix products through cuBLASLt, with any bias, addend and clamp as a pass of our own.
#include "plugins/cuda/cublas/cublas.h"

#include <format>

#include "plugins/cuda/common/candidate.h"
#include "plugins/cuda/common/status.h"
#include "plugins/cuda/convolution/ending.h"
#include "plugins/cuda/cublas/product.h"
#include "plugins/sdk/stacks.h"

namespace quern::cuda {
namespace {

// Each matrix is an image of one row, whose pixels are its rows and whose channels its columns.
Ending EndingOf(const Problem& problem, const sdk::MatMul& m) {
  const sdk::StridedLoop::Axis stack = sdk::Stacks::Of(m).row();
  const auto as_image = [&](const sdk::Matrices& matrices, sdk::Stacks::Operand operand) {
    return sdk::Image(
        {.shape = {stack.extent, m.columns, m.rows},
         .strides = {stack.strides[operand], matrices.column_stride, matrices.row_stride}});
  };
  sdk::Image bias;
  bias.channel_stride = 1;
  return {problem, as_image(m.output, sdk::Stacks::kOutput), bias,
          as_image(m.addend, sdk::Stacks::kAddend), m.epilogue};
}

void AddAlgorithms(cublasLtHandle_t handle, const Problem& problem, const sdk::MatMul& m, bool tf32,
                   Candidates& candidates) {
  const Product product(m, tf32);
  const double operations =
      2.0 * static_cast<double>(m.batch * m.rows * m.columns) * static_cast<double>(m.depth);
  double estimate = LeastSeconds(problem, operations, tf32 ? kTensorCoreRate : kPlainRate);
  const std::vector<Product::Algorithm> algorithms = product.FindAlgorithms(handle);
  if (algorithms.empty() && !tf32) AddUnusable(candidates, "cublaslt", "has no algorithm for it");
  for (const Product::Algorithm& algorithm : algorithms) {
    const auto run = [=, left = m.left_index, right = m.right_index,
                      ending = EndingOf(problem, m)](const Call& call) {
      void* output = call.tensor(ending.output_index);
      product.Run(handle, algorithm, call.tensor(left), call.tensor(right), output,
                  AlignedForLibrary(call.workspace()), StreamOf(call));
      if (ending.ChangesSums()) ending.Apply(call, output, ending.output);
    };
    Candidate& candidate =
        AddCandidate(candidates, (tf32 ? "cublaslt:tf32_" : "cublaslt:") + algorithm.name, run);
    candidate.category = QUERN_CATEGORY_MATMUL;
    candidate.attributes |=
        QUERN_ALGORITHM_USABLE_DEPENDS_ON_SHAPE | QUERN_ALGORITHM_ACCURACY_DEPENDS_ON_BATCH;
    if (tf32) candidate.attributes |= QUERN_ALGORITHM_REDUCED_PRECISION;
    candidate.workspace_bytes = kLibraryAlignment + algorithm.workspace_bytes;
    // That keeps the heuristic's order.
    candidate.estimated_seconds = estimate *= 1.001;
  }
}

}  // namespace

std::string Cublas::Version() {
  const size_t version = CublasLibrary::Get().get_version();
  return std::format("cuBLASLt {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

cublasLtHandle_t Cublas::Handle() {
  const std::scoped_lock lock(mutex_);
  if (!handle_) {
    cublasLtHandle_t created = nullptr;
    Check(CublasLibrary::Get().create(&created), "start");
    handle_.reset(created, CublasLibrary::Get().destroy);
  }
  return handle_.get();
}

void CublasMatMul(Cublas& cublas, const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::MatMul> m = sdk::MatMul::Parse(problem);
  if (!m || !IsAllFloat(problem)) return;
  if (std::string refusal = Product::Refusal(*m); !refusal.empty())
    return AddUnusable(candidates, "cublaslt", std::move(refusal));
  AddAlgorithms(cublas.Handle(), problem, *m, /*tf32=*/false, candidates);
  if (problem.IsAll(QUERN_FLOAT32))
    AddAlgorithms(cublas.Handle(), problem, *m, /*tf32=*/true, candidates);
}

}  // namespace quern::cuda
