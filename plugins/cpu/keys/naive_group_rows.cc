// A hash table finds the equal rows, so that only one of each is left to sort.
#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/common/dense.h"
#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/common/sorting.h"

namespace quern::cpu {
namespace {

class GroupRowsKernel : public sdk::Kernel {
 public:
  explicit GroupRowsKernel(const Problem& problem)
      : codec_(problem.tensors[0]),
        rows_(problem.tensors[0].shape[0]),
        width_(problem.tensors[0].shape[1]),
        slot_count_(std::bit_ceil(static_cast<uint64_t>(2 * rows_))),
        sorts_(problem.operations[0].Text("order") == "ASCENDING"),
        keys_(scratch_.Add<uint64_t>(rows_ * width_)),
        slots_(scratch_.Add<int32_t>(static_cast<int64_t>(slot_count_))),
        firsts_(scratch_.Add<int32_t>(rows_)) {}

  int64_t workspace_bytes() const { return scratch_.bytes(); }

  void Run(const Call& call) const override {
    constexpr int64_t kGrain = 1 << 13;
    uint64_t* keys = keys_.In(call.workspace());
    call.ParallelFor(CeilDiv(rows_ * width_, kGrain), [&](int64_t task, int64_t) {
      for (int64_t i = task * kGrain; i < std::min(rows_ * width_, (task + 1) * kGrain); ++i)
        keys[i] = Key(call.tensor(0), i);
    });
    const auto keys_of = [&](int64_t row) { return std::span(keys + row * width_, width_); };

    // A slot has the first row of a group, or -1.
    int32_t *slots = slots_.In(call.workspace()), *firsts = firsts_.In(call.workspace()), count = 0;
    std::fill_n(slots, slot_count_, -1);
    auto* groups = call.tensor<int64_t>(1);
    for (int32_t row = 0; row < rows_; ++row) {
      call.StopIfAbandoned();
      uint64_t slot = Hash(keys_of(row)) & (slot_count_ - 1);
      const auto is_same = [](uint64_t a, uint64_t b) { return a == b; };
      while (slots[slot] >= 0 && !std::ranges::equal(keys_of(slots[slot]), keys_of(row), is_same))
        slot = (slot + 1) & (slot_count_ - 1);
      if (slots[slot] < 0) {
        groups[row] = count;
        slots[slot] = firsts[count++] = row;
      }
      groups[row] = groups[slots[slot]];
    }
    if (!sorts_) return;

    Sort(call, firsts, firsts + count, [&](int32_t a, int32_t b) {
      return std::ranges::lexicographical_compare(keys_of(a), keys_of(b));
    });
    call.StopIfAbandoned();
    int32_t* ranks = slots;
    for (int32_t rank = 0; rank < count; ++rank) ranks[groups[firsts[rank]]] = rank;
    for (int64_t row = 0; row < rows_; ++row) groups[row] = ranks[groups[row]];
  }

 private:
  // Keys are in the order of their elements. Both zeros have one, and every NaN has the last.
  uint64_t Key(const void* elements, int64_t index) const {
    constexpr uint64_t kSign = uint64_t{1} << 63;
    if (!codec_.is_real())
      return static_cast<uint64_t>(codec_.Integer(elements, index)) ^
             (codec_.is_signed() ? kSign : 0);
    const double value = codec_.Units(elements, index);
    if (std::isnan(value)) return ~uint64_t{0};
    return value < 0 ? ~std::bit_cast<uint64_t>(value) : std::bit_cast<uint64_t>(value) | kSign;
  }

  // The seed keeps a request from choosing rows that collide. No result depends on it.
  static uint64_t Hash(std::span<const uint64_t> keys) {
    static const uint64_t seed = uint64_t{std::random_device()()} << 32 | std::random_device()();
    const auto mixed = [](uint64_t x) {
      const auto product = static_cast<unsigned __int128>(x) * 0x9E3779B97F4A7C15U;
      return static_cast<uint64_t>(product >> 64) ^ static_cast<uint64_t>(product);
    };
    uint64_t hash = 0;
    for (uint64_t key : keys) hash = mixed(mixed(hash ^ key ^ seed) + seed);
    return hash;
  }

  const Codec codec_;
  const int64_t rows_, width_;
  const uint64_t slot_count_;
  const bool sorts_;
  ScratchLayout scratch_;
  const Region<uint64_t> keys_;
  const Region<int32_t> slots_, firsts_;
};

}  // namespace

void NaiveGroupRows(const Problem& problem, Candidates& candidates) {
  if (problem.Single("GroupRows", {"order"}) == nullptr) return;
  AddDenseNaive<GroupRowsKernel>(problem, candidates).workspace_bytes =
      GroupRowsKernel(problem).workspace_bytes();
}

}  // namespace quern::cpu
