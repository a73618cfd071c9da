#include <algorithm>
#include <utility>

#include "plugins/cpu/algorithms.h"
#include "plugins/sdk/rotation.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/attention/vector_rotation.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

struct RotatedRow {
  const float *input, *cosines, *sines;
  float* output;
};

// The products are rounded apart, as they are where a graph spells this out.
HWY_INLINE void RotateHalves(const sdk::Rotation& p, const RotatedRow& row) {
  const int64_t half = p.width / 2, second_cosine = p.pairs_share_cosine ? 0 : half,
                second_sine = p.pairs_share_sine ? 0 : half;
  ForEachVector(half, [&](auto access, int64_t i) HWY_ATTR {
    const Vector a = access.Load(row.input + i), b = access.Load(row.input + half + i);
    access.Store(
        hn::Sub(hn::Mul(a, access.Load(row.cosines + i)), hn::Mul(b, access.Load(row.sines + i))),
        row.output + i);
    access.Store(hn::Add(hn::Mul(b, access.Load(row.cosines + second_cosine + i)),
                         hn::Mul(a, access.Load(row.sines + second_sine + i))),
                 row.output + half + i);
  });
}

HWY_INLINE void RotateNeighbours(const sdk::Rotation& p, const RotatedRow& row) {
  const int64_t width = p.width;
  const auto each_twice =
      hn::IndicesFromVec(Floats(), hn::ShiftRight<1>(hn::Iota(hn::RebindToSigned<Floats>(), 0)));
  ForEachVector(width, [&](auto access, int64_t i) HWY_ATTR {
    const auto factors = [&](const float* list, bool are_shared) HWY_ATTR {
      if (!are_shared) return access.Load(list + i);
      const Partial pairs{static_cast<size_t>(std::min(kLanes, width - i) / 2)};
      return hn::TableLookupLanes(pairs.Load(list + i / 2), each_twice);
    };
    const Vector x = access.Load(row.input + i), swapped = hn::Reverse2(Floats(), x),
                 turned = hn::OddEven(swapped, hn::Neg(swapped));
    access.Store(hn::Add(hn::Mul(x, factors(row.cosines, p.pairs_share_cosine)),
                         hn::Mul(turned, factors(row.sines, p.pairs_share_sine))),
                 row.output + i);
  });
}

HWY_FLATTEN void RotateRows(const sdk::Rotation& p, const Call& call,
                            const sdk::StridedLoop::Offsets& at, int64_t rows) {
  const sdk::StridedLoop::Offsets steps = p.rows.row().strides;
  for (int64_t r = 0; r < rows; ++r) {
    const auto start = [&](sdk::Rotation::Tensor tensor) {
      return call.tensor(tensor) + at[tensor] + r * steps[tensor];
    };
    const RotatedRow row{start(sdk::Rotation::kInput), start(sdk::Rotation::kCosines),
                         start(sdk::Rotation::kSines), start(sdk::Rotation::kOutput)};
    if (p.are_neighbours) {
      RotateNeighbours(p, row);
    } else {
      RotateHalves(p, row);
    }
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(RotateRows);

namespace {

class Kernel : public sdk::Kernel {
 public:
  explicit Kernel(sdk::Rotation rotation) : rotation_(std::move(rotation)) {}

  void Run(const Call& call) const override {
    const auto rotate = [&](const sdk::StridedLoop::Offsets& at, int64_t rows) {
      HWY_DYNAMIC_DISPATCH(RotateRows)(rotation_, call, at, rows);
    };
    rotation_.rows.ParallelRows(call, rotate, rotation_.RowsPerTask());
  }

 private:
  const sdk::Rotation rotation_;
};

}  // namespace

void VectorRotation(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Rotation> rotation = sdk::Rotation::Parse(problem);
  if (!rotation || !problem.IsAll(QUERN_FLOAT32)) return;
  const bool contiguous = std::ranges::all_of(problem.tensors, [](const sdk::Tensor& tensor) {
    return tensor.IsContiguousAlong(tensor.rank() - 1);
  });
  const bool is_broadcast = problem.tensors[sdk::Rotation::kInput].shape != problem.output().shape;
  candidates.push_back({.name = "vector",
                        .unusable_reason = contiguous ? "" : "needs contiguous rows",
                        .overwritable_inputs = is_broadcast ? 0U : 1U,
                        .create = sdk::Factory<Kernel>(*rotation)});
}

}  // namespace quern::cpu
#endif
