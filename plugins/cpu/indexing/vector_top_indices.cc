#include <functional>
#include <limits>

#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/common/line_loop.h"
#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/common/sorting.h"
#include "plugins/cpu/indexing/keys.h"
#include "plugins/cpu/indexing/top_order.h"

namespace quern::cpu {
namespace {

template <typename Key>
class KeyedLinesKernel : public sdk::Kernel {
 public:
  KeyedLinesKernel(const Problem& problem, const TopOrder& order)
      : format_(problem.tensors[0].data_type, !order.largest, order.nan_wins),
        routines_(KeyRoutines<Key>::For(format_)),
        lines_(problem.tensors[0].shape, order.axis,
               {problem.tensors[0].strides, problem.output().strides}, problem.workers),
        last_wins_(order.last_wins) {}

 protected:
  const KeyFormat format_;
  const KeyRoutines<Key> routines_;
  // Over the input and the output.
  const LineLoop lines_;
  const bool last_wins_;
};

// For one index from each line, as in ArgMax.
template <typename Key>
class BestIndexKernel : public KeyedLinesKernel<Key> {
 public:
  using KeyedLinesKernel<Key>::KeyedLinesKernel;

  void Run(const Call& call) const override {
    const LineLoop& lines = this->lines_;
    // A short line would leave most of a vector empty.
    const bool together =
        lines.are_side_by_side() || (lines.along().extent < 16 && lines.across().extent >= 8);
    lines.Parallel(call, [&](const LineLoop::Offsets& at, int64_t count, int64_t) {
      int64_t* output = call.tensor<int64_t>(1) + at[1];
      if (together) return SearchTogether(call.tensor(0), at[0], count, output);
      for (int64_t i = 0; i < count; ++i) {
        output[i * lines.across().strides[1]] =
            SearchLine(call.tensor(0), at[0] + i * lines.across().strides[0]);
      }
    });
  }

 private:
  int64_t SearchLine(const void* input, int64_t first) const {
    constexpr int64_t kPiece = 1024;
    const int64_t length = this->lines_.along().extent, stride = this->lines_.along().strides[0];
    alignas(QUERN_ALIGNMENT) Key keys[kPiece];
    Key greatest = std::numeric_limits<Key>::min();
    int64_t best = 0;
    for (int64_t begin = 0; begin < length; begin += kPiece) {
      const int64_t count = std::min(kPiece, length - begin);
      this->routines_.convert(this->format_, input, first + begin * stride, stride, count, keys);
      const int64_t found = this->routines_.find_greatest(keys, count, this->last_wins_);
      if (this->last_wins_ ? keys[found] < greatest : keys[found] <= greatest) continue;
      greatest = keys[found];
      best = begin + found;
    }
    return best;
  }

  void SearchTogether(const void* input, int64_t first, int64_t count, int64_t* output) const {
    constexpr int64_t kLines = LineLoop::kMostLines;
    const sdk::StridedLoop::Axis &along = this->lines_.along(), &across = this->lines_.across();
    alignas(QUERN_ALIGNMENT) Key keys[kLines], greatest[kLines], positions[kLines];
    std::fill_n(positions, RoundUp(count, kKeyGroup), 0);
    this->routines_.convert(this->format_, input, first, across.strides[0], count, greatest);
    for (int64_t i = 1; i < along.extent; ++i) {
      this->routines_.convert(this->format_, input, first + i * along.strides[0], across.strides[0],
                              count, keys);
      this->routines_.keep_greater(keys, count, static_cast<Key>(i), this->last_wins_, greatest,
                                   positions);
    }
    for (int64_t i = 0, step = across.strides[1]; i < count; ++i) output[i * step] = positions[i];
  }
};

// Deals a line's keys into twice as many columns as are wanted. Of the columns' maxima, the wanted
// number reach some bar. So no key below that bar can be among the best, and few are left to sort.
template <typename Key>
class BestIndicesKernel : public KeyedLinesKernel<Key> {
 public:
  BestIndicesKernel(const Problem& problem, const TopOrder& order)
      : KeyedLinesKernel<Key>(problem, order), wanted_(problem.output().shape[order.axis]) {
    const int64_t room = RoundUp(this->lines_.along().extent, kKeyGroup);
    keys_ = scratch_.Add<Key>(room);
    maxima_ = scratch_.Add<Key>(room / 2);
    marks_ = scratch_.Add<uint64_t>(room / kKeyGroup);
    entries_ = scratch_.Add<Entry>(room);
  }

  int64_t bytes_per_worker() const { return scratch_.bytes(); }

  void Run(const Call& call) const override {
    const sdk::StridedLoop::Axis& across = this->lines_.across();
    this->lines_.Parallel(call, [&](const LineLoop::Offsets& at, int64_t count, int64_t worker) {
      for (int64_t i = 0; i < count; ++i) {
        RankLine(call, at[0] + i * across.strides[0], call.workspace() + worker * scratch_.bytes(),
                 call.tensor<int64_t>(1) + at[1] + i * across.strides[1]);
      }
    });
  }

 private:
  // A key, with its position in the low 32 bits to settle ties.
  using Entry = std::conditional_t<sizeof(Key) == 4, int64_t, Wide>;

  void RankLine(const Call& call, int64_t first, std::byte* scratch, int64_t* output) const {
    const sdk::StridedLoop::Axis& along = this->lines_.along();
    const int64_t length = along.extent, columns = RoundUp(2 * wanted_, 16),
                  tie_flip = this->last_wins_ ? 0 : INT32_MAX;
    Key* keys = keys_.In(scratch);
    this->routines_.convert(this->format_, call.tensor(0), first, along.strides[0], length, keys);
    Entry *const entries = entries_.In(scratch), *end = entries;
    const auto enter = [&](int64_t i) { *end++ = (Entry{keys[i]} << 32) | (i ^ tie_flip); };
    if (length >= 2 * columns) {
      Key* maxima = maxima_.In(scratch);
      this->routines_.column_maxima(keys, length / columns, columns, maxima);
      PlaceNth(call, maxima, maxima + wanted_ - 1, maxima + columns, std::greater());
      // A bar from a search that was cut short may leave too few.
      if (call.IsAbandoned()) return;
      this->routines_.mark(keys, length, maxima[wanted_ - 1], std::numeric_limits<Key>::max(),
                           /*outside=*/false, marks_.In(scratch));
      ForEachMark(marks_.In(scratch), length, enter);
    } else {
      for (int64_t i = 0; i < length; ++i) enter(i);
    }
    if (end - entries > wanted_ + 8) {
      PlaceNth(call, entries, entries + wanted_, end, std::greater());
      end = entries + wanted_;
    }
    Sort(call, entries, end, std::greater());
    if (call.IsAbandoned()) return;
    for (int64_t i = 0; i < wanted_; ++i)
      output[i * along.strides[1]] = static_cast<int64_t>(entries[i] & INT32_MAX) ^ tie_flip;
  }

  const int64_t wanted_;
  ScratchLayout scratch_;
  Region<Key> keys_, maxima_;
  Region<uint64_t> marks_;
  Region<Entry> entries_;
};

template <typename Key>
Candidate TopIndicesCandidate(const Problem& problem, const TopOrder& order) {
  if (problem.output().shape[order.axis] == 1)
    return {.name = "vector", .create = sdk::Factory<BestIndexKernel<Key>>(problem, order)};
  const BestIndicesKernel<Key> kernel(problem, order);
  return {.name = "vector",
          .workspace_bytes = problem.workers * kernel.bytes_per_worker(),
          .create = sdk::Factory<BestIndicesKernel<Key>>(kernel)};
}

}  // namespace

void VectorTopIndices(const Problem& problem, Candidates& candidates) {
  const std::optional<TopOrder> order = TopOrder::Parse(problem);
  if (!order) return;
  candidates.push_back(sdk::ElementBytes(problem.tensors[0].data_type) == 8
                           ? TopIndicesCandidate<int64_t>(problem, *order)
                           : TopIndicesCandidate<int32_t>(problem, *order));
}

}  // namespace quern::cpu
