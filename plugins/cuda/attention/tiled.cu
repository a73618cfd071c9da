// A block takes a tile of queries through the keys, a tile at a time, and rescales its sums
// whenever a greater score turns up. So the scores never leave its shared memory.
#include "plugins/cuda/attention/operands.cuh"
#include "plugins/cuda/common/tiles.cuh"
#include "plugins/sdk/extremes.h"

namespace quern::cuda {
namespace {

// A matrix whose rows are the lines of a tile's operand.
template <typename Fetched, typename T>
struct StridedOperand : Fetched {
  __device__ StridedOperand(const T* first_element, int line_count, int line_step, int line_depth,
                            int depth_step)
      : elements(first_element),
        lines(line_count),
        line_stride(line_step),
        depth(line_depth),
        depth_stride(depth_step) {}

  __device__ void Fetch(int first) {
#pragma unroll
    for (int i = 0; i < Fetched::kCount; ++i) {
      const int line = Fetched::Line(i), k = first + Fetched::Depth(i);
      this->words[i] = line < lines && k < depth
                           ? static_cast<float>(elements[line * line_stride + k * depth_stride])
                           : 0;
    }
  }

  const T* elements;
  int lines, line_stride, depth, depth_stride;
};

template <typename T>
class AttendTile {
 public:
  static constexpr int kThreads = kTileThreads;

  static void Run(const Call& call, const sdk::Attention& a, bool only_mends) {
    Launch(call, a.batch * CeilDiv(a.rows, kSide) * CeilDiv(a.width, kSide),
           AttendTile(call, a, only_mends));
  }

  __device__ void operator()() const {
    __shared__ Running running;
    Place at{static_cast<int>(blockIdx.x)};
    at.column = by_column_tiles_.Split(at.head) * kSide;
    at.row = by_row_tiles_.Split(at.head) * kSide;
    if (only_mends_ && !HasNan(at)) return;
    if (threadIdx.x < kSide) {
      running.most[threadIdx.x] = -INFINITY;
      running.total[threadIdx.x] = 0;
    }
    const auto values = a_.Of(Heads::kValues, at.head);
    Product blend;
    for (int first = 0; first < a_.positions; first += kSide) {
      const int count = std::min(a_.positions - first, int{kSide});
      Weigh(at, first, count, running);
#pragma unroll
      for (int i = 0; i < kEach; ++i)
        blend.sum(i / kAcross, i % kAcross) *= running.factor[Product::Row(i / kAcross)];
      blend.Accumulate(
          count,
          StridedOperand<AlongDepth, float>(&running.weights[0][0], kSide, kSide + 1, count, 1),
          StridedOperand<FetchedAcrossFewLines<float, kSide>, T>(
              &values(first, at.column), a_.width - at.column, values.column_stride, count,
              values.row_stride));
    }
    __syncthreads();
    Finish(at, blend, running);
  }

 private:
  static constexpr int kSide = kTileRows;
  using Product = TileProduct<float, kSide>;
  using AlongDepth = FetchedAlongDepth<float, kSide>;
  static constexpr int kAcross = Product::kColumnsEach, kEach = Product::kRowsEach * kAcross;

  struct Place {
    int head, row, column;
  };
  struct Running {
    // The spare column spreads a column over the banks.
    float weights[kSide][kSide + 1];
    // For each query. Unless the greatest score is finite, its weights are not numbers.
    float most[kSide], total[kSide], factor[kSide];
  };

  AttendTile(const Call& call, const sdk::Attention& a, bool only_mends)
      : a_(call, a),
        by_row_tiles_(CeilDiv(a.rows, kSide)),
        by_column_tiles_(CeilDiv(a.width, kSide)),
        only_mends_(only_mends) {}

  __device__ bool HasNan(const Place& at) const {
    const auto output = a_.Of(Heads::kOutput, at.head);
    bool found = false;
    for (auto i = static_cast<int>(threadIdx.x); i < kSide * kSide; i += kThreads) {
      const int row = at.row + i / kSide, column = at.column + i % kSide;
      found |=
          row < a_.rows && column < a_.width && std::isnan(static_cast<float>(output(row, column)));
    }
    return __syncthreads_or(found) != 0;
  }

  __device__ static float Weight(float score, float most) {
    return std::isfinite(most) ? expf(score - most) : 0;
  }

  // Leaves the weights of these keys, and the factors that bring the earlier sums to their scale.
  __device__ __forceinline__ void Weigh(const Place& at, int first, int count,
                                        Running& running) const {
    const auto queries = a_.Of(Heads::kQueries, at.head), keys = a_.Of(Heads::kKeys, at.head),
               mask = a_.Of(Heads::kMask, at.head);
    Product scores;
    scores.Accumulate(
        a_.depth,
        StridedOperand<AlongDepth, T>(&queries(at.row, 0), a_.rows - at.row, queries.row_stride,
                                      a_.depth, queries.column_stride),
        StridedOperand<AlongDepth, T>(&keys(0, first), count, keys.column_stride, a_.depth,
                                      keys.row_stride));
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int row = Product::Row(i / kAcross), key = Product::Column(i % kAcross);
      float& score = scores.sum(i / kAcross, i % kAcross);
      score = at.row + row < a_.rows && key < count
                  ? score * a_.scale + a_.MaskAt(mask, at.row + row, first + key)
                  : -INFINITY;
      running.weights[row][key] = score;
    }
    __syncthreads();
    const auto own = static_cast<int>(threadIdx.x);
    if (own < kSide) {
      float most = running.most[own];
      for (int key = 0; key < count; ++key) most = sdk::Greater(most, running.weights[own][key]);
      running.factor[own] = Weight(running.most[own], most);
      running.most[own] = most;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int row = Product::Row(i / kAcross);
      running.weights[row][Product::Column(i % kAcross)] =
          Weight(scores.sum(i / kAcross, i % kAcross), running.most[row]);
    }
    __syncthreads();
    if (own >= kSide) return;
    float total = 0;
    for (int key = 0; key < count; ++key) total += running.weights[own][key];
    running.total[own] = fmaf(running.total[own], running.factor[own], total);
  }

  __device__ __forceinline__ void Finish(const Place& at, const Product& blend,
                                         const Running& running) const {
    const auto output = a_.Of(Heads::kOutput, at.head);
#pragma unroll
    for (int i = 0; i < Product::kRowsEach; ++i) {
      const int own = Product::Row(i), row = at.row + own;
      if (row >= a_.rows) break;
      const bool has_weights = std::isfinite(running.most[own]);
      const bool is_zero = !has_weights && (a_.positions == 0 || a_.IsWhollyMasked(at.head, row));
      // Without weights, the sums are those of weights of zero.
      const float factor = has_weights ? 1 / running.total[own] : a_.zeroes_nan ? 1 : NAN;
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const int column = at.column + Product::Column(j);
        if (column < a_.width)
          output(row, column) = static_cast<T>(is_zero ? 0 : blend.sum(i, j) * factor);
      }
    }
  }

  AttentionOperands<T> a_;
  Divisor by_row_tiles_, by_column_tiles_;
  bool only_mends_;
};

void AttendInTiles(const Call& call, const sdk::Attention& a, bool only_mends) {
  WithFloatType(a.output.tensor.data_type,
                [&]<typename T>() { AttendTile<T>::Run(call, a, only_mends); });
}

}  // namespace

void MendAttention(const Call& call, const sdk::Attention& attention) {
  AttendInTiles(call, attention, /*only_mends=*/true);
}

void TiledAttention(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Attention> parsed = sdk::Attention::Parse(problem);
  if (!parsed || !IsAllFloat(problem) || parsed->depth == 0) return;
  const auto run = [a = *parsed](const Call& call) {
    AttendInTiles(call, a, /*only_mends=*/false);
  };
  AddCandidate(candidates, "tiled", run).estimated_seconds =
      2 * LeastSeconds(problem, Operations(*parsed), kPlainRate) *
      static_cast<double>(RoundUp(parsed->rows, kTileRows)) / static_cast<double>(parsed->rows);
}

}  // namespace quern::cuda
