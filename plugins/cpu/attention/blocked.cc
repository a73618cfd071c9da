// Packs one head's keys and values, and takes a few queries at a time through both products, so
// that the scores never leave the cache.
#include <algorithm>
#include <array>
#include <format>
#include <utility>

#include "plugins/cpu/attention/attention.h"
#include "plugins/cpu/gemm/gemm.h"
#include "plugins/sdk/subnormals.h"

namespace quern::cpu {
namespace {

// The first that rounds in this way, if there is one, and otherwise the best that does not.
GemmVariant VariantFor(int64_t terms, int64_t columns, std::string_view rounding) {
  if (!rounding.empty()) {
    for (const GemmVariant& variant : GemmVariant::RoundingFor(terms, columns)) {
      if (variant.rounding->name == rounding) return variant;
    }
  }
  return {TilesFor(columns)[0], GemmVariant::Split::kRows};
}

struct AttentionBlocking {
  AttentionBlocking(const Attention& p, int64_t workers, const GemmVariant& scoring_variant,
                    const GemmVariant& mixing_variant)
      : rows_of_task(RowsOfTask(p, workers)),
        padded_positions(RoundUp(p.positions, scoring_variant.tile.columns)),
        scoring({1, kRows, 1, p.depth, padded_positions}, scoring_variant, 1),
        mixing({1, kRows, 1, p.positions, p.width}, mixing_variant, 1),
        product(per_worker.Add<std::byte>(
            std::max(scoring.workspace_bytes(), mixing.workspace_bytes()))),
        packed_head(per_worker.Add<int64_t>(1)),
        keys(per_worker.Add<std::byte>(scoring.packed_bytes())),
        values(per_worker.Add<std::byte>(mixing.packed_bytes())),
        scores(per_worker.Add<float>(kRows * padded_positions)) {}

  static constexpr int64_t kRows = 24;

  // A whole head, unless that would leave workers idle, or keep shorter requests waiting.
  static int64_t RowsOfTask(const Attention& p, int64_t workers) {
    constexpr int64_t kMostProducts = 1 << 24;
    const int64_t parts = p.batch % workers == 0 || p.batch > 8 * workers
                              ? 1
                              : std::min(workers, CeilDiv(p.rows, kRows));
    const int64_t blocks =
        kMostProducts / p.positions / std::max<int64_t>(p.depth + p.width, 1) / kRows;
    return std::clamp(CeilDiv(p.rows, std::max<int64_t>(parts, 1)), int64_t{1},
                      std::max<int64_t>(blocks, 1) * kRows);
  }

  int64_t rows_of_task;
  int64_t padded_positions;
  Gemm scoring, mixing;
  ScratchLayout per_worker;
  Region<std::byte> product;
  // Whose keys and values the worker has packed, or -1.
  Region<int64_t> packed_head;
  Region<std::byte> keys, values;
  Region<float> scores;
};

class AttentionKernel : public sdk::Kernel {
 public:
  AttentionKernel(Attention attention, const AttentionBlocking& blocking, int64_t workers)
      : attention_(std::move(attention)), blocking_(blocking), workers_(workers) {}

  void Run(const Call& call) const override {
    const auto scratch_of = [&](int64_t worker) {
      return call.workspace() + worker * blocking_.per_worker.bytes();
    };
    for (int64_t worker = 0; worker < workers_; ++worker)
      *blocking_.packed_head.In(scratch_of(worker)) = -1;
    const int64_t parts = CeilDiv(attention_.rows, blocking_.rows_of_task);
    ParallelForProducts(call, attention_.batch * parts, [&](int64_t task, int64_t worker) {
      std::byte* scratch = scratch_of(worker);
      const int64_t matrix = task / parts, begin = task % parts * blocking_.rows_of_task,
                    end = std::min(attention_.rows, begin + blocking_.rows_of_task);
      if (std::exchange(*blocking_.packed_head.In(scratch), matrix) != matrix)
        Pack(call, matrix, scratch);
      for (int64_t first = begin; first < end; first += AttentionBlocking::kRows)
        Attend(call, matrix, first, std::min(AttentionBlocking::kRows, end - first), scratch);
    });
  }

 private:
  void Pack(const Call& call, int64_t matrix, std::byte* scratch) const {
    blocking_.scoring.PackAlone(call.tensor(Attention::kKeys) + attention_.keys.BatchOffset(matrix),
                                attention_.keys.row_stride, attention_.keys.column_stride,
                                attention_.positions, blocking_.keys.In(scratch));
    blocking_.mixing.PackAlone(
        call.tensor(Attention::kValues) + attention_.values.BatchOffset(matrix),
        attention_.values.row_stride, attention_.values.column_stride, attention_.width,
        blocking_.values.In(scratch));
  }

  void Attend(const Call& call, int64_t matrix, int64_t first, int64_t count,
              std::byte* scratch) const {
    const auto first_row = [&](int64_t index, const sdk::Matrices& m) {
      return call.tensor(index) + m.BatchOffset(matrix) + first * m.row_stride;
    };
    float* scores = blocking_.scores.In(scratch);
    const int64_t stride = blocking_.padded_positions;
    blocking_.scoring.RunAlone(
        {0, count}, stride, {blocking_.keys.In(scratch), blocking_.product.In(scratch)},
        [&](const RowBlock& block) {
          PointEvenly(block.inputs, count, first_row(Attention::kQueries, attention_.queries),
                      attention_.queries.row_stride);
          PointEvenly(block.outputs, count, scores, stride);
        });
    const float* mask =
        attention_.mask_index >= 0 ? first_row(attention_.mask_index, attention_.mask) : nullptr;
    std::array<float, AttentionBlocking::kRows> factors;
    for (int64_t row = 0; row < count; ++row) {
      factors[row] = attention_.Weigh(scores + row * stride,
                                      mask ? mask + row * attention_.mask.row_stride : nullptr);
    }
    float* output = first_row(attention_.output_index, attention_.output);
    blocking_.mixing.RunAlone(
        {0, count}, attention_.width, {blocking_.values.In(scratch), blocking_.product.In(scratch)},
        [&](const RowBlock& block) {
          PointEvenly(block.inputs, count, scores, stride);
          PointEvenly(block.outputs, count, output, attention_.output.row_stride);
        });
    for (int64_t row = 0; row < count; ++row)
      attention_.Finish(output + row * attention_.output.row_stride, factors[row]);
  }

  const Attention attention_;
  const AttentionBlocking blocking_;
  const int64_t workers_;
};

void AddBlocked(const Problem& problem, const Attention& p, std::string_view rounding,
                Candidates& candidates) {
  const AttentionBlocking blocking(p, problem.workers, VariantFor(p.depth, p.positions, rounding),
                                   VariantFor(p.positions, p.width, rounding));
  candidates.push_back({.name = rounding.empty() ? "blocked" : std::format("blocked_{}", rounding),
                        .category = QUERN_CATEGORY_MATMUL,
                        .attributes = blocking.scoring.attributes() | blocking.mixing.attributes(),
                        .unusable_reason = p.HasContiguousRows() ? "" : "needs contiguous rows",
                        .workspace_bytes = problem.workers * blocking.per_worker.bytes(),
                        .create = sdk::Factory<AttentionKernel>(p, blocking, problem.workers)});
}

}  // namespace

void BlockedAttention(const Problem& problem, Candidates& candidates) {
  const std::optional<Attention> p = Attention::Parse(problem);
  if (!p || !problem.IsAll(QUERN_FLOAT32) || p->positions == 0) return;
  AddBlocked(problem, *p, "", candidates);
  // Fewer queries could never repay the rounding of the keys and values.
  if (p->rows < 2 * AttentionBlocking::kRows) return;
  for (const GemmVariant& variant : GemmVariant::RoundingFor(p->depth, p->positions)) {
    if (variant.split == GemmVariant::Split::kRows)
      AddBlocked(problem, *p, variant.rounding->name, candidates);
  }
}

}  // namespace quern::cpu
