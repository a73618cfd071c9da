// Vectorizes along whichever of the two loops is contiguous in the input.
#include <array>

#include "plugins/cpu/algorithms.h"
#include "plugins/sdk/reduction.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/reduce/vector.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

using Doubles = hn::ScalableTag<double>;
using Totals = hn::Vec<Doubles>;

// As sdk::Reduction::Include.
HWY_INLINE Totals Include(sdk::Reduction::Mode mode, Totals total, Totals value) {
  using enum sdk::Reduction::Mode;
  if (mode == kSum || mode == kMean) return hn::Add(total, value);
  if (mode == kSumOfSquares) return hn::Add(total, hn::Mul(value, value));
  if (mode == kProduct) return hn::Mul(total, value);
  const auto stays = mode == kMax ? hn::Gt(total, value) : hn::Lt(total, value);
  return hn::IfThenElse(hn::Or(stays, hn::IsNaN(total)), total, value);
}

// The usual case, with the totals in registers. Returns how many of the columns it took.
HWY_INLINE int64_t SumColumns(const float* input, int64_t rows, int64_t stride, int64_t columns,
                              double* totals) {
  constexpr int64_t kVectors = 4, kDoubleLanes = HWY_LANES(double),
                    kWidth = kVectors * kDoubleLanes;
  // So few rows that their other columns stay in the cache.
  constexpr int64_t kRows = 16;
  const int64_t taken = columns - columns % kWidth;
  for (int64_t first = 0; first < rows; first += kRows) {
    for (int64_t c = 0; c < taken; c += kWidth) {
      Totals sums[kVectors];
      QUERN_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] =
          hn::LoadU(Doubles(), totals + c + v * kDoubleLanes);
      for (int64_t row = first; row < std::min(first + kRows, rows); ++row) {
        QUERN_UNROLL for (int v = 0; v < kVectors; ++v) {
          const float* from = input + row * stride + c + v * kDoubleLanes;
          sums[v] = hn::Add(
              sums[v], hn::PromoteTo(Doubles(), hn::LoadU(hn::Rebind<float, Doubles>(), from)));
        }
      }
      QUERN_UNROLL for (int v = 0; v < kVectors; ++v)
          hn::StoreU(sums[v], Doubles(), totals + c + v * kDoubleLanes);
    }
  }
  return taken;
}

// totals[c] takes in input[r * stride + c] for each row r.
void AccumulateColumns(const sdk::Reduction& reduction, const float* input, int64_t rows,
                       int64_t stride, int64_t columns, double* totals) {
  constexpr int64_t kDoubleLanes = HWY_LANES(double);
  const int64_t whole = columns - columns % kDoubleLanes;
  const sdk::Reduction::Mode mode = reduction.mode;
  const bool sums = mode == sdk::Reduction::Mode::kSum || mode == sdk::Reduction::Mode::kMean;
  const int64_t done = sums ? SumColumns(input, rows, stride, columns, totals) : 0;
  for (; rows > 0 && done < columns; --rows, input += stride) {
    for (int64_t c = done; c < whole; c += kDoubleLanes) {
      const Totals value =
          hn::PromoteTo(Doubles(), hn::LoadU(hn::Rebind<float, Doubles>(), input + c));
      hn::StoreU(Include(mode, hn::LoadU(Doubles(), totals + c), value), Doubles(), totals + c);
    }
    for (int64_t c = whole; c < columns; ++c)
      totals[c] = reduction.Include<double>(totals[c], input[c]);
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(AccumulateColumns);

namespace {

using Offsets = sdk::StridedLoop::Offsets;

class Kernel : public sdk::Kernel {
 public:
  Kernel(sdk::Reduction reduction, int64_t workers)
      : reduction_(std::move(reduction)),
        task_columns_(TaskColumns(reduction_.kept.elements(), workers)),
        accumulate_(HWY_DYNAMIC_POINTER(AccumulateColumns)) {}

  void Run(const Call& call) const override {
    if (reduction_.reduced.row().strides[0] == 1) {
      reduction_.kept.ParallelElements(
          call, [&](const Offsets& at) { ReduceRows(call, at); }, reduction_.Grain());
    } else {
      reduction_.kept.ParallelRows(
          call, [&](const Offsets& at, int64_t count) { ReduceColumns(call, at, count); },
          task_columns_);
    }
  }

 private:
  static constexpr int64_t kColumns = 256;

  // Whole cache lines, and a task for each worker.
  static int64_t TaskColumns(int64_t columns, int64_t workers) {
    return RoundUp(CeilDiv(columns, RoundUp(CeilDiv(columns, kColumns), workers)), 16);
  }

  // One output from contiguous runs, each folded into a few columns first.
  void ReduceRows(const Call& call, const Offsets& kept) const {
    constexpr int64_t kFold = 32;
    const sdk::StridedLoop& reduced = reduction_.reduced;
    std::array<double, kFold> totals;
    totals.fill(reduction_.Start());
    reduced.ForEachRow(0, reduced.elements(), [&](const Offsets& at, int64_t count) {
      const float* run = call.tensor(0) + kept[0] + at[0];
      accumulate_(reduction_, run, count / kFold, kFold, kFold, totals.data());
      accumulate_(reduction_, run + count - count % kFold, 1, 0, count % kFold, totals.data());
    });
    double total = reduction_.Start();
    for (double part : std::span(totals).first(std::min(kFold, reduced.row().extent))) {
      total = reduction_.Combine(total, part);
    }
    call.tensor(1)[kept[1]] = static_cast<float>(reduction_.Finish(total));
  }

  // Neighbouring outputs, as in pooling a channels-last image.
  void ReduceColumns(const Call& call, const Offsets& kept, int64_t columns) const {
    const sdk::StridedLoop& reduced = reduction_.reduced;
    std::array<double, kColumns> totals;
    std::fill_n(totals.begin(), columns, reduction_.Start());
    reduced.ForEachRow(0, reduced.elements(), [&](const Offsets& at, int64_t count) {
      accumulate_(reduction_, call.tensor(0) + kept[0] + at[0], count, reduced.row().strides[0],
                  columns, totals.data());
    });
    for (int64_t c = 0; c < columns; ++c) {
      call.tensor(1)[kept[1] + c * reduction_.kept.row().strides[1]] =
          static_cast<float>(reduction_.Finish(totals[c]));
    }
  }

  const sdk::Reduction reduction_;
  const int64_t task_columns_;
  void (*accumulate_)(const sdk::Reduction&, const float*, int64_t, int64_t, int64_t, double*);
};

}  // namespace

void VectorReduce(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Reduction> reduction = sdk::Reduction::Parse(problem);
  if (!reduction || !problem.IsAll(QUERN_FLOAT32)) return;
  const bool contiguous = reduction->reduced.row().strides[0] == 1 ||
                          reduction->kept.row().strides[0] == 1 || reduction->kept.elements() == 1;
  // Which way it sums follows the strides, and those can follow the batch.
  candidates.push_back(
      {.name = "vector",
       .attributes = QUERN_ALGORITHM_REPRODUCIBLE | QUERN_ALGORITHM_ACCURACY_DEPENDS_ON_BATCH,
       .unusable_reason = contiguous ? "" : "needs a contiguous axis",
       .create = sdk::Factory<Kernel>(*reduction, problem.workers)});
}

}  // namespace quern::cpu
#endif
