// FindWhere and NonZero note their matches as bits, and list them once the output's size is known.
#include <cstring>
#include <numeric>

#include "plugins/cpu/common/dense.h"
#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/indexing/criterion.h"
#include "plugins/cpu/indexing/keys.h"

namespace quern::cpu {
namespace {

// The keys of the numbers in a criterion's range, found by bisection.
std::pair<int64_t, int64_t> KeysInRange(const sdk::Tensor& mask, const KeyFormat& format,
                                        const Criterion& criterion) {
  const Codec codec(mask);
  // Numbers are counted in order: a float by its key, and an integer by what is stored.
  const auto first_where = [&](auto holds) {
    Wide low = mask.is_float() ? -format.infinity : codec.Lowest();
    for (Wide end = (mask.is_float() ? format.infinity : codec.Highest()) + 1; low < end;) {
      const Wide middle = low + (end - low) / 2;
      const auto bits = static_cast<uint64_t>(
          mask.is_float() && middle < 0 ? (Wide{1} << (codec.bits() - 1)) - middle : middle);
      alignas(uint64_t) std::byte element[sizeof(bits)];
      std::memcpy(element, &bits, sizeof(bits));
      if (holds(codec.Exact(element, 0))) {
        end = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  };
  const Wide begin = first_where([&](long double x) { return criterion.IsHighEnough(x); }),
             end = first_where([&](long double x) { return !criterion.IsLowEnough(x); });
  if (begin >= end) return {1, 0};
  return {static_cast<int64_t>(begin + format.flip), static_cast<int64_t>(end - 1 + format.flip)};
}

struct SearchScratch {
  static constexpr int64_t kGrain = 1 << 14;

  explicit SearchScratch(int64_t elements)
      : tasks(CeilDiv(elements, kGrain)),
        marks(layout.Add<uint64_t>(CeilDiv(elements, kKeyGroup))),
        totals(layout.Add<int64_t>(tasks + 1)) {}

  ScratchLayout layout;
  int64_t tasks;
  Region<uint64_t> marks;
  // Of the matches before each task, and then of all.
  Region<int64_t> totals;
};

template <typename Key>
class MarkingSearchKernel : public sdk::Kernel {
 public:
  MarkingSearchKernel(const Problem& problem, const Criterion& criterion)
      : shape_(problem.tensors[0].shape),
        elements_(problem.tensors[0].elements()),
        format_(problem.tensors[0].data_type, /*is_reversed=*/false, /*nan_is_greatest=*/true),
        routines_(KeyRoutines<Key>::For(format_)),
        range_(KeysInRange(problem.tensors[0], format_, criterion)),
        is_negated_(criterion.is_negated()),
        gives_coordinates_(problem.operations[0].name == "NonZero"),
        scratch_(elements_) {}

  void Run(const Call& call) const override {
    uint64_t* marks = scratch_.marks.In(call.workspace());
    int64_t* totals = scratch_.totals.In(call.workspace());
    totals[0] = 0;
    ForEachTask(call, [&](int64_t task, int64_t first, int64_t count) {
      totals[task + 1] = MarkMatches(call.tensor(0), first, count, marks);
    });
    std::partial_sum(totals, totals + scratch_.tasks + 1, totals);
    const int64_t total = totals[scratch_.tasks];
    if (gives_coordinates_) {
      auto* output = call.AllocateOutput<int64_t>(std::array{std::ssize(shape_), total});
      if (shape_.empty()) return;
      return ForEachTask(call, [&](int64_t task, int64_t first, int64_t count) {
        ListCoordinates(marks + first / kKeyGroup, first, count, output + totals[task], total);
      });
    }
    auto* output = call.AllocateOutput<int32_t>(std::array{total});
    ForEachTask(call, [&](int64_t task, int64_t first, int64_t count) {
      int32_t* next = output + totals[task];
      ForEachMark(marks + first / kKeyGroup, count,
                  [&](int64_t i) { *next++ = static_cast<int32_t>(first + i); });
    });
  }

 private:
  template <typename Body>
  void ForEachTask(const Call& call, Body body) const {
    call.ParallelFor(scratch_.tasks, [&](int64_t task, int64_t) {
      const int64_t first = task * SearchScratch::kGrain;
      body(task, first, std::min(SearchScratch::kGrain, elements_ - first));
    });
  }

  int64_t MarkMatches(const void* input, int64_t first, int64_t count, uint64_t* marks) const {
    constexpr int64_t kPiece = 512;
    alignas(QUERN_ALIGNMENT) Key keys[kPiece] = {};
    int64_t matches = 0;
    for (int64_t begin = first; begin < first + count; begin += kPiece) {
      const int64_t piece = std::min(kPiece, first + count - begin);
      routines_.convert(format_, input, begin, 1, piece, keys);
      matches +=
          routines_.mark(keys, piece, static_cast<Key>(range_.first),
                         static_cast<Key>(range_.second), is_negated_, marks + begin / kKeyGroup);
    }
    return matches;
  }

  // The output has a row of `total` columns for each axis.
  void ListCoordinates(const uint64_t* marks, int64_t first, int64_t count, int64_t* column,
                       int64_t total) const {
    const int64_t last = std::ssize(shape_) - 1, width = shape_[last];
    std::array<int64_t, QUERN_MAX_RANK> position{};
    for (int64_t axis = last, rest = first; axis >= 0; rest /= shape_[axis--])
      position[axis] = rest % shape_[axis];
    int64_t row_start = -position[last];
    ForEachMark(marks, count, [&](int64_t i) {
      for (; i - row_start >= width; row_start += width) {
        for (int64_t axis = last - 1; ++position[axis] == shape_[axis]; --axis) position[axis] = 0;
      }
      for (int64_t axis = 0; axis < last; ++axis) column[axis * total] = position[axis];
      column[last * total] = i - row_start;
      ++column;
    });
  }

  const Dims shape_;
  const int64_t elements_;
  const KeyFormat format_;
  const KeyRoutines<Key> routines_;
  const std::pair<int64_t, int64_t> range_;
  const bool is_negated_, gives_coordinates_;
  const SearchScratch scratch_;
};

}  // namespace

void VectorSearch(const Problem& problem, Candidates& candidates) {
  const std::optional<Criterion> criterion = Criterion::Parse(problem);
  if (!criterion) return;
  const sdk::Tensor& mask = problem.tensors[0];
  Candidate& candidate = candidates.emplace_back(
      Candidate{.name = "vector",
                .unusable_reason = IsDense(mask) ? "" : "needs a dense input",
                .workspace_bytes = SearchScratch(mask.elements()).layout.bytes()});
  if (sdk::ElementBytes(mask.data_type) == 8) {
    candidate.create = sdk::Factory<MarkingSearchKernel<int64_t>>(problem, *criterion);
  } else {
    candidate.create = sdk::Factory<MarkingSearchKernel<int32_t>>(problem, *criterion);
  }
}

}  // namespace quern::cpu
