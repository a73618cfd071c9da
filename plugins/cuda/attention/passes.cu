// Attention in three passes, with the scores in the workspace. With few queries, as when a token is
// generated, that spreads over more of the GPU than tiles would.
#include "plugins/cuda/attention/operands.cuh"
#include "plugins/cuda/common/teams.cuh"

namespace quern::cuda {
namespace {

template <typename T>
struct Scores {
  AttentionOperands<T> a;
  // A row for each query of each head.
  float* scores;
  Divisor by_rows;
};

template <typename T>
struct ScorePair : Scores<T> {
  __device__ void operator()(int index) const {
    const AttentionOperands<T>& own = this->a;
    int head = index;
    const int position = by_positions.Split(head), row = this->by_rows.Split(head);
    const auto queries = own.Of(Heads::kQueries, head), keys = own.Of(Heads::kKeys, head);
    float sum = 0;
    for (int k = 0; k < own.depth; ++k)
      sum = fmaf(static_cast<float>(queries(row, k)), static_cast<float>(keys(k, position)), sum);
    this->scores[index] = sum * own.scale + own.MaskAt(own.Of(Heads::kMask, head), row, position);
  }

  Divisor by_positions;
};

template <typename T>
struct WeighScores : Scores<T> {
  static constexpr int kThreads = Teams::kThreads;

  __device__ void operator()() const {
    const int end = teams.line() >= 0 ? this->a.positions : 0;
    float* row = this->scores + std::max(teams.line(), 0) * this->a.positions;
    float most = -INFINITY, total = 0;
    for (int i = teams.member(); i < end; i += teams.size()) most = fmaxf(most, row[i]);
    most = teams.Greatest(most);
    for (int i = teams.member(); i < end; i += teams.size()) total += row[i] = expf(row[i] - most);
    total = teams.Sum(total);
    for (int i = teams.member(); i < end; i += teams.size())
      row[i] = this->a.zeroes_nan && std::isnan(total) ? 0 : row[i] / total;
  }

  Teams teams;
};

template <typename T>
struct BlendValues : Scores<T> {
  static constexpr int kThreads = Teams::kThreads;

  __device__ void operator()() const {
    const AttentionOperands<T>& own = this->a;
    const int end = teams.line() >= 0 ? own.positions : 0;
    int head = std::max(teams.line(), 0);
    const int column = by_width.Split(head);
    const float* weights = this->scores + head * own.positions;
    const int row = this->by_rows.Split(head);
    const auto values = own.Of(Heads::kValues, head);
    float sum = 0;
    for (int i = teams.member(); i < end; i += teams.size())
      sum = fmaf(weights[i], static_cast<float>(values(i, column)), sum);
    sum = teams.Sum(sum);
    if (teams.line() < 0 || teams.member() != 0) return;
    own.Of(Heads::kOutput, head)(row, column) =
        static_cast<T>(std::isnan(sum) && own.IsWhollyMasked(head, row) ? 0 : sum);
  }

  Divisor by_width;
  Teams teams;
};

}  // namespace

void AttentionInPasses(const Problem& problem, Candidates& candidates) {
  constexpr int64_t kFewQueries = 16;
  const std::optional<sdk::Attention> parsed = sdk::Attention::Parse(problem);
  if (!parsed || !IsAllFloat(problem)) return;
  const int64_t queries = parsed->batch * parsed->rows, pairs = queries * parsed->positions;
  if (pairs > INT32_MAX) return;
  const auto run = [a = *parsed, queries, pairs](const Call& call) {
    WithFloatType(a.output.tensor.data_type, [&]<typename T>() {
      const Scores<T> scores{
          {call, a}, reinterpret_cast<float*>(call.workspace()), Divisor(a.rows)};
      const Teams rows(queries, a.positions, true), columns(queries * a.width, a.positions, false);
      LaunchForEach(call, pairs, ScorePair<T>{scores, Divisor(a.positions)});
      Launch(call, rows.blocks(), WeighScores<T>{scores, rows});
      Launch(call, columns.blocks(), BlendValues<T>{scores, Divisor(a.width), columns});
    });
  };
  AddReference(candidates, run);
  candidates.back().workspace_bytes = pairs * int64_t{sizeof(float)};
  if (parsed->rows > kFewQueries) return;
  Candidate& candidate = AddCandidate(candidates, "passes", run);
  candidate.workspace_bytes = pairs * int64_t{sizeof(float)};
  candidate.estimated_seconds = LeastSeconds(problem, Operations(*parsed), kPlainRate / 4);
}

}  // namespace quern::cuda
