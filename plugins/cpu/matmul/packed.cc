#include <format>

#include "plugins/cpu/common/packed_kernel.h"
#include "plugins/cpu/gemm/gemm.h"
#include "plugins/cpu/matmul/product.h"

namespace quern::cpu {
namespace {

// A right-hand side that the whole batch shares makes one tall product. Otherwise each pair of
// matrices is a group.
GemmShape ShapeOf(const sdk::MatMul& p) {
  const int64_t groups = p.right.IsOneMatrix() ? 1 : p.batch;
  return {groups, p.batch / groups * p.rows, 1, p.depth, p.columns};
}

class Packed : public PackedKernel {
 public:
  Packed(const MatrixProduct& p, const Gemm& gemm)
      : product_(p),
        gemm_(gemm),
        right_{.tap_offsets = {0},
               .depth = p.depth,
               .depth_stride = p.right.row_stride,
               .column_stride = p.right.column_stride} {
    for (int64_t group = 0, groups = ShapeOf(p).groups; group < groups; ++group) {
      right_.group_offsets.push_back(p.right.BatchOffset(group));
    }
  }

 private:
  void PackInto(const Call& call, std::byte* packed) const override {
    gemm_.Pack(call, call.tensor(product_.right_index), right_, packed,
               product_.right.tensor.data_type);
  }

  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override {
    const sdk::MatMul& p = product_;
    const float* addend = call.tensor(p.epilogue.addend);
    const Gemm::Operands operands{packed, workspace,         call.tensor(p.epilogue.bias),
                                  0,      addend != nullptr, p.epilogue.clamp};
    const auto fill = [&](const RowBlock& block) {
      for (int64_t done = 0; done < block.count;) {
        const int64_t matrix = block.group + (block.begin + done) / p.rows;
        const int64_t row = (block.begin + done) % p.rows,
                      count = std::min(block.count - done, p.rows - row);
        const auto point = [&](auto** pointers, auto* base, const sdk::Matrices& m) {
          PointEvenly(pointers + done, count, base + m.BatchOffset(matrix) + row * m.row_stride,
                      m.row_stride);
        };
        point(block.inputs, call.tensor(p.left_index), p.left);
        point(block.outputs, call.tensor(p.output_index), p.output);
        if (addend != nullptr) point(block.addends, addend, p.addend);
        done += count;
      }
    };
    gemm_.Run(call, operands, fill, [&](const RowBlock& block, sdk::Range columns) {
      if (product_.tail.empty()) return;
      product_.tail.Apply(call, block.group * p.rows + block.begin,
                          std::span(block.outputs, block.count), columns.begin, columns);
    });
  }

  const MatrixProduct product_;
  const Gemm gemm_;
  WeightLayout right_;
};

// Empty unless all is float32, but perhaps for the weights of a MixedMatMul.
std::optional<MatrixProduct> ParseFloatProduct(const Problem& problem) {
  std::optional<MatrixProduct> product = MatrixProduct::Parse(problem);
  if (!product) return {};
  const bool is_mixed = product->left.tensor.data_type != product->right.tensor.data_type;
  for (int64_t i = 0; i < std::ssize(problem.tensors); ++i) {
    if (problem.tensors[i].data_type != QUERN_FLOAT32 && !(is_mixed && i == product->right_index))
      return {};
  }
  return product;
}

void AddPacked(const Problem& problem, const MatrixProduct& product, std::string_view name,
               const GemmVariant& variant, Candidates& candidates) {
  const int64_t addend = product.epilogue.addend;
  const bool contiguous = product.tail.HasContiguousChannels() &&
                          product.left.HasContiguousRows() && product.output.HasContiguousRows() &&
                          (addend < 0 || product.addend.HasContiguousRows());
  // A broadcast right-hand side is packed once for each use, so the batch's shape matters.
  std::string batch;
  if (!product.right.IsOneMatrix()) {
    for (int64_t extent : product.right.tensor.shape) batch += std::format("{},", extent);
  }
  const Gemm gemm(ShapeOf(product), variant, problem.workers);
  candidates.push_back({
      .name = variant.Name(name),
      .category = QUERN_CATEGORY_MATMUL,
      .attributes = gemm.attributes(),
      .unusable_reason = contiguous ? "" : "needs contiguous rows",
      .estimated_seconds = gemm.EstimateSeconds(20),
      .workspace_bytes = gemm.workspace_bytes(),
      .overwritable_inputs = addend < 0 ? 0 : uint64_t{1} << addend,
      .create = sdk::Factory<Packed>(product, gemm),
  });
  PackedKernel::Declare(candidates.back(), problem, product.right_index, gemm.packed_bytes(),
                        std::format("matrix {} batch={}", gemm.Packing(), batch));
}

}  // namespace

void PackedMatMul(const Problem& problem, Candidates& candidates) {
  const std::optional<MatrixProduct> product = ParseFloatProduct(problem);
  if (!product) return;
  if (const QuernDataType type = product->right.tensor.data_type; type != QUERN_FLOAT32) {
    for (const auto split : {GemmVariant::Split::kRows, GemmVariant::Split::kColumns})
      AddPacked(problem, *product, "narrow", {NarrowTile(type), split}, candidates);
  }
  for (const GemmVariant& variant : GemmVariant::For(product->columns))
    AddPacked(problem, *product, "packed", variant, candidates);
}

void RoundingMatMul(const Problem& problem, Candidates& candidates) {
  // Rounding a matrix at every run takes about as long as this many rows save.
  constexpr int64_t kMinRowsForVariable = 128;
  const std::optional<MatrixProduct> product = ParseFloatProduct(problem);
  if (!product || (!product->right.tensor.constant && ShapeOf(*product).rows < kMinRowsForVariable))
    return;
  for (const GemmVariant& variant : GemmVariant::RoundingFor(product->depth, product->columns))
    AddPacked(problem, *product, "packed", variant, candidates);
}

}  // namespace quern::cpu
