// Products of float64, in register tiles over a packed panel of the right matrix.
#include <algorithm>

#include "plugins/cpu/algorithms.h"
#include "plugins/sdk/matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/matmul/float64.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

using Doubles = hn::ScalableTag<double>;
constexpr int64_t kDoubleLanes = HWY_LANES(double), kTileRows = 6,
                  kTileVectors = kDoubleLanes == 8 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kDoubleLanes;
// The panel then fills about half of the first-level cache.
constexpr int64_t kPanelDepth = 2048 / kTileColumns, kTaskRows = 40 * kTileRows, kFetchedAhead = 24;

HWY_INLINE void AccumulateDoubles(hn::Vec<Doubles> a, hn::Vec<Doubles> b, hn::Vec<Doubles>& sum) {
#if QUERN_PINS_SUMS
  asm volatile("vfmadd231pd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

class Float64Kernel : public sdk::Kernel {
 public:
  explicit Float64Kernel(sdk::MatMul product) : product_(std::move(product)) {}

  void Run(const Call& call) const override {
    const int64_t across = CeilDiv(product_.columns, kTileColumns),
                  down = CeilDiv(product_.rows, kTaskRows);
    call.ParallelFor(product_.batch * down * across, [&](int64_t task, int64_t) {
      RunTask(call, task / across / down, task / across % down * kTaskRows,
              task % across * kTileColumns);
    });
  }

 private:
  void RunTask(const Call& call, int64_t matrix, int64_t first_row, int64_t column) const {
    const sdk::MatMul& p = product_;
    const int64_t rows = std::min(kTaskRows, p.rows - first_row),
                  columns = std::min(kTileColumns, p.columns - column);
    const double* left = call.tensor<double>(p.left_index) + p.left.Offset(matrix, first_row, 0);
    const double* right = call.tensor<double>(p.right_index) + p.right.Offset(matrix, 0, column);
    alignas(64) double panel[kPanelDepth][kTileColumns] = {}, sums[kTaskRows][kTileColumns];
    std::fill_n(sums[0], RoundUp(rows, kTileRows) * kTileColumns, 0.0);
    for (int64_t start = 0; start < p.depth; start += kPanelDepth) {
      const int64_t depth = std::min(kPanelDepth, p.depth - start);
      for (int64_t k = 0; k < depth; ++k) {
        const double* from = right + (start + k) * p.right.row_stride;
        // The rows are too far apart for the hardware to follow.
        __builtin_prefetch(from + kFetchedAhead * p.right.row_stride);
        __builtin_prefetch(from + kFetchedAhead * p.right.row_stride + kTileColumns - 1);
        if (p.right.column_stride == 1 && columns == kTileColumns) {
          QUERN_UNROLL for (int64_t c = 0; c < kTileColumns; c += kDoubleLanes)
              hn::Store(hn::LoadU(Doubles(), from + c), Doubles(), panel[k] + c);
          continue;
        }
        for (int64_t c = 0; c < columns; ++c) panel[k][c] = from[c * p.right.column_stride];
      }
      for (int64_t row = 0; row < rows; row += kTileRows) {
        MultiplyTile(left + row * p.left.row_stride + start * p.left.column_stride, rows - row,
                     depth, panel[0], sums[row]);
      }
    }
    double* output =
        call.tensor<double>(p.output_index) + p.output.Offset(matrix, first_row, column);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t c = 0; c < columns; ++c)
        output[row * p.output.row_stride + c * p.output.column_stride] = sums[row][c];
    }
  }

  void MultiplyTile(const double* left, int64_t rows, int64_t depth, const double* panel,
                    double* sums) const {
    // Rows beyond the matrix repeat its last, and are never stored.
    const double* lines[kTileRows];
    hn::Vec<Doubles> tile[kTileRows][kTileVectors];
    QUERN_UNROLL for (int64_t r = 0; r < kTileRows; ++r) {
      lines[r] = left + std::min(r, rows - 1) * product_.left.row_stride;
      QUERN_UNROLL for (int64_t v = 0; v < kTileVectors; ++v) tile[r][v] =
          hn::Load(Doubles(), sums + r * kTileColumns + v * kDoubleLanes);
    }
    const int64_t step = product_.left.column_stride;
    for (int64_t k = 0; depth > 0; --depth, k = Opaque(k + step), panel += kTileColumns) {
      hn::Vec<Doubles> weights[kTileVectors];
      QUERN_UNROLL for (int64_t v = 0; v < kTileVectors; ++v) weights[v] =
          hn::Load(Doubles(), panel + v * kDoubleLanes);
      QUERN_UNROLL for (int64_t r = 0; r < kTileRows; ++r) {
        const auto factor = hn::Set(Doubles(), lines[r][k]);
        QUERN_UNROLL for (int64_t v = 0; v < kTileVectors; ++v)
            AccumulateDoubles(factor, weights[v], tile[r][v]);
      }
    }
    QUERN_UNROLL for (int64_t r = 0; r < kTileRows; ++r) {
      QUERN_UNROLL for (int64_t v = 0; v < kTileVectors; ++v)
          hn::Store(tile[r][v], Doubles(), sums + r * kTileColumns + v * kDoubleLanes);
    }
  }

  const sdk::MatMul product_;
};

}  // namespace

std::unique_ptr<sdk::Kernel> NewFloat64Kernel(const sdk::MatMul& product) {
  return std::make_unique<Float64Kernel>(product);
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(NewFloat64Kernel);

void Float64MatMul(const Problem& problem, Candidates& candidates) {
  if (problem.operations.size() != 1 || !problem.IsAll(QUERN_FLOAT64)) return;
  const std::optional<sdk::MatMul> product = sdk::MatMul::Parse(problem);
  if (!product) return;
  candidates.push_back({.name = "tiled", .category = QUERN_CATEGORY_MATMUL, .create = [product] {
                          return HWY_DYNAMIC_DISPATCH(NewFloat64Kernel)(*product);
                        }});
}

}  // namespace quern::cpu
#endif
