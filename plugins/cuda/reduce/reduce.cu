// A long line is cut into parts, so that even a few lines fill the GPU. A second kernel then joins
// the parts' totals, which lie in the workspace.
#include "plugins/cuda/common/codec.cuh"
#include "plugins/cuda/common/indexing.h"
#include "plugins/cuda/common/teams.cuh"
#include "plugins/sdk/reduction.h"

namespace quern::cuda {
namespace {

using ReducerMode = sdk::Reducer::Mode;

template <typename T>
struct FloatTotals {
  using Total = double;

  __device__ Total Start() const { return reducer.Start(); }
  __device__ Total Combine(Total a, Total b) const { return reducer.Combine(a, b); }
  __device__ Total Include(Total total, int offset) const {
    return reducer.Include<double>(total, static_cast<float>(input[offset]));
  }
  __device__ void Finish(Total total, int offset) const {
    output[offset] = static_cast<T>(static_cast<float>(reducer.Finish(total)));
  }

  sdk::Reducer reducer;
  const T* input;
  T* output;
};

struct IntegerTotals {
  using Total = int64_t;

  __device__ Total Start() const {
    return reducer.mode == ReducerMode::kMax   ? codec.Lowest()
           : reducer.mode == ReducerMode::kMin ? codec.Highest()
                                               : static_cast<Total>(reducer.Start());
  }
  __device__ Total Combine(Total a, Total b) const {
    if (reducer.mode == ReducerMode::kMax || reducer.mode == ReducerMode::kMin)
      return reducer.Combine(a, b);
    return static_cast<Total>(reducer.Combine<uint64_t>(a, b));
  }
  __device__ Total Include(Total total, int offset) const {
    const auto value = static_cast<uint64_t>(codec.Load(input, offset));
    return Combine(total, static_cast<Total>(
                              reducer.mode == ReducerMode::kSumOfSquares ? value * value : value));
  }
  __device__ void Finish(Total total, int offset) const {
    if (reducer.mode == ReducerMode::kMean) total /= std::max<int64_t>(reducer.count, 1);
    codec.Store(output, offset, codec.OfInteger(total));
  }

  sdk::Reducer reducer;
  const void* input;
  void* output;
  Codec codec;
};

// It depends on the line alone, so a sample gets the same bits in any batch.
int64_t CountParts(const sdk::Reduction& r) {
  constexpr int64_t kTermsForAThread = 32, kMostParts = 256;
  const Teams whole(1, r.count, r.reduced.row().strides[0] == 1);
  return std::clamp<int64_t>(r.count / (whole.size() * kTermsForAThread), 1, kMostParts);
}

template <typename Totals>
struct ReduceParts {
  static constexpr int kThreads = Teams::kThreads;
  using Total = Totals::Total;

  __device__ void operator()() const {
    int part = std::max(teams.line(), 0);
    const int line = by_lines.Split(part), first = kept.Offset(0, line);
    const int64_t end = teams.line() < 0 ? 0 : std::min((part + 1) * length, totals.reducer.count);
    Total total = totals.Start();
    for (auto i = static_cast<int>(part * length) + teams.member(); i < end; i += teams.size())
      total = totals.Include(total, first + reduced.Offset(0, i));
    total = teams.Combine(total, [&](Total a, Total b) { return totals.Combine(a, b); });
    if (teams.line() < 0 || teams.member() != 0) return;
    if (partial == nullptr) return totals.Finish(total, kept.Offset(1, line));
    partial[teams.line()] = total;
  }

  Totals totals;
  Total* partial;
  Walk<2> kept;
  Walk<1> reduced;
  Divisor by_lines;
  // Of a part.
  int64_t length;
  Teams teams;
};

template <typename Totals>
struct JoinParts {
  __device__ void operator()(int line) const {
    typename Totals::Total total = partial[line];
    for (int part = 1; part < parts; ++part)
      total = totals.Combine(total, partial[part * lines + line]);
    totals.Finish(total, kept.Offset(1, line));
  }

  Totals totals;
  const Totals::Total* partial;
  Walk<2> kept;
  int64_t lines, parts;
};

template <typename Totals>
void LaunchReduction(const Call& call, const sdk::Reduction& r, const Totals& totals) {
  const int64_t lines = r.kept.elements(), parts = CountParts(r), length = CeilDiv(r.count, parts);
  auto* partial = parts > 1 ? reinterpret_cast<Totals::Total*>(call.workspace()) : nullptr;
  const Teams teams(lines * parts, length, r.reduced.row().strides[0] == 1);
  Launch(call, teams.blocks(),
         ReduceParts<Totals>{totals, partial, Walk<2>(r.kept), Walk<1>(r.reduced), Divisor(lines),
                             length, teams});
  if (parts > 1)
    LaunchForEach(call, lines, JoinParts<Totals>{totals, partial, Walk<2>(r.kept), lines, parts});
}

}  // namespace

void Reduce(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Reduction> parsed = sdk::Reduction::Parse(problem);
  if (!parsed) return;
  const sdk::Tensor& output = problem.output();
  // The sum behind a mean of int64 needs more bits.
  const bool takes_integers =
      problem.IsAll(output.data_type) && Codec::Knows(output) && !Codec(output).is_real() &&
      (parsed->mode != ReducerMode::kMean || output.data_type != QUERN_INT64);
  if (!IsAllFloat(problem) && !takes_integers) return;
  const auto run = [r = *parsed, output](const Call& call) {
    const sdk::Reducer reducer{r.mode, r.count};
    if (!output.is_float())
      return LaunchReduction(call, r,
                             IntegerTotals{reducer, call.tensor(0), call.tensor(1), Codec(output)});
    WithFloatType(output.data_type, [&]<typename T>() {
      LaunchReduction(call, r, FloatTotals<T>{reducer, call.tensor<T>(0), call.tensor<T>(1)});
    });
  };
  const int64_t parts = CountParts(*parsed);
  AddCandidate(candidates, "teams", run).workspace_bytes =
      parts > 1 ? parts * parsed->kept.elements() * int64_t{sizeof(double)} : 0;
}

}  // namespace quern::cuda
