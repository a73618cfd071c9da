// TreeEnsemble. docs/graph-format.md describes its tables.
#include <array>
#include <cmath>
#include <limits>

#include "plugins/cpu/common/dense.h"
#include "plugins/cpu/common/scratch.h"

namespace quern::cpu {
namespace {

enum TreeOperand {
  kTreeRows,
  kTreeRoots,
  kTreeSplits,
  kTreeThresholds,
  kTreeVotes,
  kTreeWeights,
  kTreeScores
};

struct StoredSplit {
  int32_t feature, low, high, nan_goes_high;
};
struct StoredVote {
  int32_t target, has_next;
};

// What both algorithms know of the problem. Each adds up the votes in float64, tree after tree, so
// their results are the same.
struct TreeShapes {
  explicit TreeShapes(const Problem& problem)
      : rows(problem.tensors[kTreeRows].shape[0]),
        features(problem.tensors[kTreeRows].shape[1]),
        trees(problem.tensors[kTreeRoots].shape[0]),
        splits(problem.tensors[kTreeSplits].shape[0]),
        votes(problem.tensors[kTreeVotes].shape[0]),
        targets(problem.output().shape[1]),
        sums(problem.operations[0].Text("mode") == "SUM"),
        takes_least(problem.operations[0].Text("mode") == "MIN") {}

  // Throws unless every walk ends at votes that exist. Returns how many features a row needs.
  int64_t CheckTables(const Call& call) const {
    bool is_sound = true;
    const auto check_link = [&](int64_t from, int64_t link) {
      is_sound &= link > 0 ? from + link < splits : -link < votes;
    };
    int64_t needed = 0;
    for (int32_t root : std::span(call.tensor<int32_t>(kTreeRoots), trees)) check_link(-1, root);
    for (int64_t i = 0; i < splits; ++i) {
      const StoredSplit& split = call.tensor<StoredSplit>(kTreeSplits)[i];
      check_link(i, split.low);
      check_link(i, split.high);
      is_sound &= split.feature >= 0;
      needed = std::max(needed, int64_t{split.feature} + 1);
    }
    for (int64_t i = 0; i < votes; ++i) {
      const StoredVote& vote = call.tensor<StoredVote>(kTreeVotes)[i];
      is_sound &=
          vote.target >= 0 && vote.target <= targets && (vote.has_next == 0 || i + 1 < votes);
    }
    if (is_sound) return needed;
    throw sdk::Error(QUERN_INVALID_ARGUMENT, "an index in the tables of the trees is out of range");
  }

  void CheckFeatures(int64_t needed) const {
    if (needed <= features) return;
    throw sdk::Error(QUERN_INVALID_ARGUMENT,
                     std::format("the trees read {} features, but a row has {}", needed, features));
  }

  // A row's tally has one more place, for the leaves that vote for nothing.
  int64_t places() const { return targets + 1; }
  void Clear(double* tallies, int64_t count) const {
    std::fill_n(tallies, count * places(), sums ? 0 : std::numeric_limits<double>::quiet_NaN());
  }
  void Count(double& tally, double weight) const {
    tally = sums          ? tally + weight
            : takes_least ? std::fmin(tally, weight)
                          : std::fmax(tally, weight);
  }
  template <typename T>
  void Report(const double* tally, T* scores) const {
    for (int64_t i = 0; i < targets; ++i)
      scores[i] = !sums && std::isnan(tally[i]) ? 0 : static_cast<T>(tally[i]);
  }

  int64_t rows, features, trees, splits, votes, targets;
  bool sums, takes_least;
};

template <typename T>
class NaiveTreeKernel : public sdk::Kernel {
 public:
  explicit NaiveTreeKernel(const Problem& problem) : shapes_(problem) {}

  void Run(const Call& call) const override {
    shapes_.CheckFeatures(shapes_.CheckTables(call));
    call.ParallelFor(shapes_.rows, [&](int64_t row, int64_t worker) {
      double* tally = reinterpret_cast<double*>(call.workspace()) + worker * shapes_.places();
      shapes_.Clear(tally, 1);
      for (int32_t link : std::span(call.tensor<int32_t>(kTreeRoots), shapes_.trees)) {
        for (int64_t at = -1; link > 0;) {
          const StoredSplit& split = call.tensor<StoredSplit>(kTreeSplits)[at += link];
          const T x = call.tensor<T>(kTreeRows)[row * shapes_.features + split.feature];
          const bool is_high =
              std::isnan(x) ? split.nan_goes_high != 0 : x > call.tensor<T>(kTreeThresholds)[at];
          link = is_high ? split.high : split.low;
        }
        for (int64_t at = -link;; ++at) {
          const StoredVote& vote = call.tensor<StoredVote>(kTreeVotes)[at];
          shapes_.Count(tally[vote.target], call.tensor<T>(kTreeWeights)[at]);
          if (vote.has_next == 0) break;
        }
      }
      shapes_.Report(tally, call.tensor<T>(kTreeScores) + row * shapes_.targets);
    });
  }

 private:
  const TreeShapes shapes_;
};

// One walk down a tree waits for each load and mispredicts every other branch. So hundreds of
// walks, of several rows through several trees, each take a step in turn, and with no branch. Those
// that have reached a leaf drop out of the list.
template <typename T>
class InterleavedTreeKernel : public sdk::Kernel {
 public:
  // A link is the index of a split, or the complement of that of a vote.
  struct Split {
    T threshold;
    // Twice the feature, plus 1 if NaN goes high.
    uint32_t feature_and_nan;
    int32_t links[2];
  };
  struct Vote {
    // Twice the target, plus 1 if the leaf has another vote.
    uint32_t target_and_next;
    T weight;
  };
  struct Packing {
    explicit Packing(const TreeShapes& shapes)
        : needed_features(layout.Add<int64_t>(1)),
          roots(layout.Add<int32_t>(shapes.trees)),
          splits(layout.Add<Split>(shapes.splits)),
          votes(layout.Add<Vote>(shapes.votes)) {}

    ScratchLayout layout;
    Region<int64_t> needed_features;
    Region<int32_t> roots;
    Region<Split> splits;
    Region<Vote> votes;
  };

  explicit InterleavedTreeKernel(const Problem& problem)
      : shapes_(problem), packing_(shapes_), task_rows_(TaskRows(problem)) {}

  static int64_t TaskRows(const Problem& problem) {
    // Each task draws all the trees through the first cache, so it should have many rows.
    constexpr int64_t kMostRows = 128;
    const int64_t rows = std::max<int64_t>(problem.output().shape[0], 1);
    return CeilDiv(rows, RoundUp(CeilDiv(rows, kMostRows), problem.workers));
  }
  // Each worker's tallies begin on a cache line of their own.
  static int64_t TallyCount(const TreeShapes& shapes, int64_t rows) {
    return RoundUp(rows * shapes.places(), 8);
  }

  void Pack(const Call& call) const override {
    auto* packed = static_cast<std::byte*>(call.packed());
    const int64_t needed_features = shapes_.CheckTables(call);
    std::fill_n(packed, packing_.layout.bytes(), std::byte{0});
    *packing_.needed_features.In(packed) = needed_features;
    const auto resolved = [](int64_t from, int32_t link) {
      return static_cast<int32_t>(link > 0 ? from + link : link - 1);
    };
    const auto flagged = [](int32_t index, int32_t flag) {
      return 2 * static_cast<uint32_t>(index) + (flag != 0 ? 1 : 0);
    };
    for (int64_t i = 0; i < shapes_.trees; ++i)
      packing_.roots.In(packed)[i] = resolved(-1, call.tensor<int32_t>(kTreeRoots)[i]);
    for (int64_t i = 0; i < shapes_.splits; ++i) {
      const StoredSplit& split = call.tensor<StoredSplit>(kTreeSplits)[i];
      packing_.splits.In(packed)[i] = {call.tensor<T>(kTreeThresholds)[i],
                                       flagged(split.feature, split.nan_goes_high),
                                       {resolved(i, split.low), resolved(i, split.high)}};
    }
    for (int64_t i = 0; i < shapes_.votes; ++i) {
      const StoredVote& vote = call.tensor<StoredVote>(kTreeVotes)[i];
      packing_.votes.In(packed)[i] = {flagged(vote.target, vote.has_next),
                                      call.tensor<T>(kTreeWeights)[i]};
    }
  }

  void Run(const Call& call) const override {
    auto* packed = static_cast<std::byte*>(call.packed());
    shapes_.CheckFeatures(*packing_.needed_features.In(packed));
    call.ParallelFor(CeilDiv(shapes_.rows, task_rows_), [&](int64_t task, int64_t worker) {
      const int64_t first = task * task_rows_, count = std::min(task_rows_, shapes_.rows - first);
      double* tallies =
          reinterpret_cast<double*>(call.workspace()) + worker * TallyCount(shapes_, task_rows_);
      shapes_.Clear(tallies, count);
      TallyRows(packed, call.tensor<T>(kTreeRows) + first * shapes_.features, count, tallies);
      for (int64_t row = 0; row < count; ++row) {
        shapes_.Report(tallies + row * shapes_.places(),
                       call.tensor<T>(kTreeScores) + (first + row) * shapes_.targets);
      }
    });
  }

 private:
  static constexpr int64_t kMostWalks = 512;

  struct Walks {
    std::array<const T*, kMostWalks> rows;
    std::array<int32_t, kMostWalks> links;
    // The numbers of those that are still at a split.
    std::array<uint32_t, kMostWalks> going;
  };

  void TallyRows(std::byte* packed, const T* rows, int64_t count, double* tallies) const {
    const TreeShapes shapes = shapes_;
    const int64_t together = std::min(kMostWalks / count, shapes.trees);
    // Looking for NaN pays only if a row has fewer features than its walks have steps.
    const bool may_have_nan =
        shapes.features > 4 * shapes.trees ||
        std::any_of(rows, rows + count * shapes.features, [](T x) { return std::isnan(x); });
    Walks walks;
    for (int64_t tree = 0; tree < together; ++tree) {
      for (int64_t row = 0; row < count; ++row)
        walks.rows[tree * count + row] = rows + row * shapes.features;
    }
    for (int64_t first = 0; first < shapes.trees; first += together) {
      const int64_t trees = std::min(together, shapes.trees - first);
      int64_t going = 0;
      for (int64_t tree = 0; tree < trees; ++tree) {
        const int32_t root = packing_.roots.In(packed)[first + tree];
        std::fill_n(&walks.links[tree * count], count, root);
        for (int64_t row = 0; root >= 0 && row < count; ++row)
          walks.going[going++] = static_cast<uint32_t>(tree * count + row);
      }
      const Split* splits = packing_.splits.In(packed);
      while (going > 0)
        going = may_have_nan ? Step<true>(splits, walks, going) : Step<false>(splits, walks, going);
      const Vote* votes = packing_.votes.In(packed);
      for (int64_t tree = 0; tree < trees; ++tree) {
        for (int64_t row = 0; row < count; ++row) {
          double* tally = tallies + row * shapes.places();
          for (const Vote* vote = votes + ~walks.links[tree * count + row];; ++vote) {
            shapes.Count(tally[vote->target_and_next / 2], vote->weight);
            if (vote->target_and_next % 2 == 0) break;
          }
        }
      }
    }
  }

  // Returns how many are still going.
  template <bool kMayHaveNan>
  static int64_t Step(const Split* splits, Walks& walks, int64_t going) {
    int64_t kept = 0;
    for (int64_t i = 0; i < going; ++i) {
      const uint32_t walk = walks.going[i];
      const Split& split = splits[walks.links[walk]];
      const T x = walks.rows[walk][split.feature_and_nan / 2];
      auto side = static_cast<uint32_t>(x > split.threshold);
      if (kMayHaveNan) side |= static_cast<uint32_t>(std::isnan(x)) & split.feature_and_nan;
      const int32_t link = split.links[side];
      walks.links[walk] = link;
      walks.going[kept] = walk;
      kept += static_cast<int64_t>(link >= 0);
    }
    return kept;
  }

  const TreeShapes shapes_;
  const Packing packing_;
  const int64_t task_rows_;
};

template <typename T>
void AddTreeCandidates(const Problem& problem, Candidates& candidates) {
  using Kernel = InterleavedTreeKernel<T>;
  const TreeShapes shapes(problem);
  const int64_t tally_bytes = problem.workers * int64_t{sizeof(double)};
  const auto tables = std::span(problem.tensors).subspan(kTreeRoots, kTreeScores - kTreeRoots);
  candidates.push_back(
      {.name = "interleaved",
       .unusable_reason = !std::ranges::all_of(problem.tensors, IsDense) ? "needs dense tensors"
                          : !std::ranges::all_of(tables, &sdk::Tensor::constant)
                              ? "needs constant trees"
                              : "",
       .workspace_bytes = tally_bytes * Kernel::TallyCount(shapes, Kernel::TaskRows(problem)),
       .packed_bytes = typename Kernel::Packing(shapes).layout.bytes(),
       .packed_inputs = (1U << kTreeScores) - (1U << kTreeRoots),
       // The tables are checked against the targets as they are packed.
       .packing = std::format("trees for {} targets", shapes.targets),
       .create = sdk::Factory<Kernel>(problem)});
  AddDenseNaive<NaiveTreeKernel<T>>(problem, candidates).workspace_bytes =
      tally_bytes * shapes.places();
}

}  // namespace

void TreeEnsembles(const Problem& problem, Candidates& candidates) {
  if (problem.Single("TreeEnsemble", {"mode", "targets"}) == nullptr) return;
  if (problem.output().data_type == QUERN_FLOAT32)
    return AddTreeCandidates<float>(problem, candidates);
  AddTreeCandidates<double>(problem, candidates);
}

}  // namespace quern::cpu
