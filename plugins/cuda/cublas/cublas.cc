// Products through cuBLASLt. What follows the sums is its work too, or else a pass of our own.
#include "plugins/cuda/cublas/cublas.h"

#include <cmath>
#include <format>

#include "plugins/cuda/common/candidate.h"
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

// Empty unless there is an epilogue, and the library can do all of it.
std::optional<Product::Extras> ExtrasFor(const Problem& problem, const Gemm& gemm,
                                         const sdk::Epilogue& epilogue) {
  const Product::Extras extras{epilogue.bias, epilogue.addend >= 0, !epilogue.clamp.IsIdentity()};
  const std::optional<Gemm::Columns> addend = gemm.AsColumns(sdk::Stacks::kAddend);
  const bool fits =
      (extras.bias < 0 || (!gemm.is_transposed && problem.tensors[extras.bias].alignment >= 16)) &&
      (!extras.adds || (addend && !addend->own)) &&
      (!extras.relu || (epilogue.clamp.low == 0 && std::isinf(epilogue.clamp.high)));
  return fits && (extras.bias >= 0 || extras.adds || extras.relu) ? std::optional(extras)
                                                                  : std::nullopt;
}

// With either the extras or the pass.
void AddAlgorithms(cublasLtHandle_t handle, const Problem& problem, const Gemm& gemm,
                   const std::optional<Product::Extras>& extras, const std::optional<Ending>& pass,
                   Candidates& candidates) {
  const double operations =
      2.0 * static_cast<double>(problem.output().elements()) * static_cast<double>(gemm.depth);
  const bool is_float32 = problem.output().data_type == QUERN_FLOAT32;
  const std::string prefix = extras ? "cublaslt:fused_" : "cublaslt:";
  for (bool tf32 : {false, true}) {
    if (tf32 && !is_float32) break;
    const auto product =
        std::make_shared<const Product>(problem, gemm, extras.value_or(Product::Extras()), tf32);
    double estimate =
        LeastSeconds(problem, operations, is_float32 && !tf32 ? kPlainRate : kTensorCoreRate) *
        (pass ? 1.15 : 0.99);
    const std::vector<Product::Algorithm> algorithms = product->FindAlgorithms(handle);
    if (algorithms.empty() && !tf32 && !extras)
      AddUnusable(candidates, "cublaslt", "has no algorithm for it");
    for (const Product::Algorithm& algorithm : algorithms) {
      const auto run = [=](const Call& call) {
        product->Run(call, handle, algorithm);
        if (pass) pass->Apply(call, call.tensor(pass->output_index), pass->output);
      };
      Candidate& candidate =
          AddCandidate(candidates, prefix + (tf32 ? "tf32_" : "") + algorithm.name, run);
      candidate.category = QUERN_CATEGORY_MATMUL;
      candidate.attributes |=
          QUERN_ALGORITHM_USABLE_DEPENDS_ON_SHAPE | QUERN_ALGORITHM_ACCURACY_DEPENDS_ON_BATCH;
      if (tf32) candidate.attributes |= QUERN_ALGORITHM_REDUCED_PRECISION;
      candidate.workspace_bytes = kLibraryAlignment + algorithm.workspace_bytes;
      // That keeps the heuristic's order.
      candidate.estimated_seconds = estimate *= 1.001;
      if (extras && extras->relu) MarkAsMayLoseNan(candidate);
    }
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

void CublasProduct(Cublas& cublas, const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::MatMul> m = sdk::MatMul::Parse(problem);
  const std::optional<sdk::Convolution> c = sdk::Convolution::ParseForward(problem);
  const std::optional<Gemm> gemm = m                          ? Gemm::Of(*m)
                                   : c && IsAllFloat(problem) ? Gemm::Of(*c)
                                                              : std::nullopt;
  if (!gemm) return;
  if (std::string refusal = gemm->Refusal(); !refusal.empty())
    return AddUnusable(candidates, "cublaslt", std::move(refusal));
  const Ending ending = m ? EndingOf(problem, *m) : Ending(problem, *c);
  if (!ending.ChangesSums())
    return AddAlgorithms(cublas.Handle(), problem, *gemm, {}, {}, candidates);
  if (const auto extras = ExtrasFor(problem, *gemm, ending.epilogue))
    AddAlgorithms(cublas.Handle(), problem, *gemm, extras, {}, candidates);
  // The pass walks only one axis of matrices.
  if (c || sdk::Stacks::Of(*m).axes().size() == 1)
    AddAlgorithms(cublas.Handle(), problem, *gemm, {}, ending, candidates);
}

}  // namespace quern::cuda
