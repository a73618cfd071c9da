// Updates in different lines along the axis never meet, so threads share out the lines. Each line
// keeps its order, and so the last update of an element stays.
#include <array>
#include <utility>

#include "plugins/cpu/common/bytes.h"
#include "plugins/cpu/common/combiners.h"
#include "plugins/cpu/common/line_loop.h"
#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/indexing/index_guard.h"

namespace quern::cpu {
namespace {

// As when updates are scattered over zeros.
bool RepeatsOneValue(const sdk::Tensor& tensor) {
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != 0) return false;
  }
  return true;
}

struct ReplaceCombiner {
  template <typename T>
  static T Combine(T /*old*/, T update) {
    return update;
  }
};

template <typename T, typename Combiner>
class BlockedScatterKernel : public sdk::Kernel {
 public:
  explicit BlockedScatterKernel(const Problem& problem)
      : lines_(problem.tensors[2].shape, problem.operations[0].Int("axis"),
               {problem.output().strides, problem.tensors[1].strides, problem.tensors[2].strides},
               problem.workers),
        elements_(problem.output().elements()),
        extent_(problem.output().shape[problem.operations[0].Int("axis")]),
        parts_(CountParts(problem)),
        repeats_one_value_(RepeatsOneValue(problem.tensors[0])) {}

  void Run(const Call& call) const override {
    constexpr int64_t kCopied = (64 << 10) / sizeof(T);
    T* output = call.tensor<T>(3);
    if (const T* data = call.tensor<T>(0); data != output) {
      call.ParallelFor(CeilDiv(elements_, kCopied), [&](int64_t task, int64_t) {
        const int64_t first = task * kCopied, count = std::min(kCopied, elements_ - first);
        repeats_one_value_ ? FillElements(output + first, data, sizeof(T), count)
                           : CopyBytes(output + first, data + first, count * sizeof(T));
      });
    }
    IndexGuard guard(extent_);
    if (parts_ > 1 && PartsAscend(call)) {
      call.ParallelFor(parts_, [&](int64_t part, int64_t) {
        const sdk::StridedLoop::Offsets& steps = lines_.along().strides;
        const Share own(lines_.along().extent, parts_, part);
        UpdateRow(output, call.tensor<int64_t>(1) + own.begin * steps[1],
                  call.tensor<T>(2) + own.begin * steps[2], {own.count, {0, steps[1], steps[2]}},
                  guard.checker());
      });
      return;
    }
    lines_.Parallel(call, [&](const LineLoop::Offsets& at, int64_t count, int64_t) {
      sdk::StridedLoop::Axis outer{count, lines_.across().strides}, inner = lines_.along();
      // Along the axis, it is the indices that say where an update goes.
      inner.strides[0] = 0;
      if (lines_.are_side_by_side() || inner.extent == 1) std::swap(outer, inner);
      for (int64_t i = 0; i < outer.extent; ++i) {
        UpdateRow(output + at[0] + i * outer.strides[0],
                  call.tensor<int64_t>(1) + at[1] + i * outer.strides[1],
                  call.tensor<T>(2) + at[2] + i * outer.strides[2], inner, guard.checker());
      }
    });
    guard.ThrowIfAnyStrayed();
  }

 private:
  static constexpr int64_t kMaxParts = 8;

  // A lone line can be shared out only if its parts update different elements.
  static int64_t CountParts(const Problem& problem) {
    constexpr int64_t kMinUpdates = 1 << 15;
    const sdk::Tensor& updates = problem.tensors[2];
    const bool is_one_line = updates.elements() == updates.shape[problem.operations[0].Int("axis")];
    return is_one_line && updates.elements() >= kMinUpdates ? std::min(problem.workers, kMaxParts)
                                                            : 1;
  }

  // Whether all the indices are in range, and each part's are above those of the part before it.
  bool PartsAscend(const Call& call) const {
    std::array<std::pair<uint64_t, uint64_t>, kMaxParts> bounds;
    call.ParallelFor(parts_, [&](int64_t part, int64_t) {
      const Share own(lines_.along().extent, parts_, part);
      const int64_t step = lines_.along().strides[1];
      const uint64_t* index = call.tensor<uint64_t>(1) + own.begin * step;
      uint64_t low = *index, high = low;
      for (int64_t i = 0; i < own.count; ++i, index += step) {
        low = std::min(low, *index);
        high = std::max(high, *index);
      }
      bounds[part] = {low, high};
    });
    for (int64_t part = 1; part < parts_; ++part) {
      if (bounds[part - 1].second >= bounds[part].first) return false;
    }
    return std::cmp_less(bounds[parts_ - 1].second, extent_);
  }

  void UpdateRow(T* output, const int64_t* indices, const T* updates,
                 const sdk::StridedLoop::Axis& row, IndexGuard::Checker checked) const {
    const int64_t count = row.extent, stride = lines_.along().strides[0],
                  output_step = row.strides[0], index_step = row.strides[1],
                  update_step = row.strides[2];
    if (index_step == 0 && output_step == 1 && update_step == 1) {
      T* target = output + checked(*indices) * stride;
      if constexpr (std::is_same_v<Combiner, ReplaceCombiner>) {
        CopyBytes(target, updates, count * sizeof(T));
      } else {
        CombineRow<Combiner>(target, updates, count);
      }
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      T& target = output[i * output_step + checked(indices[i * index_step]) * stride];
      target = Combiner::Combine(target, updates[i * update_step]);
    }
  }

  const LineLoop lines_;
  const int64_t elements_, extent_, parts_;
  const bool repeats_one_value_;
};

std::unique_ptr<sdk::Kernel> MakeBlockedScatter(const Problem& problem) {
  const std::string& mode = problem.operations[0].Text("mode");
  if (mode == "ADD") return MakeCombiningKernel<BlockedScatterKernel, AddCombiner>(problem);
  if (mode == "MUL") return MakeCombiningKernel<BlockedScatterKernel, MulCombiner>(problem);
  if (mode == "MAX") return MakeCombiningKernel<BlockedScatterKernel, MaxCombiner>(problem);
  if (mode == "MIN") return MakeCombiningKernel<BlockedScatterKernel, MinCombiner>(problem);
  const int64_t bytes = sdk::ElementBytes(problem.output().data_type);
  if (bytes == 1) return std::make_unique<BlockedScatterKernel<uint8_t, ReplaceCombiner>>(problem);
  if (bytes == 2) return std::make_unique<BlockedScatterKernel<uint16_t, ReplaceCombiner>>(problem);
  if (bytes == 4) return std::make_unique<BlockedScatterKernel<uint32_t, ReplaceCombiner>>(problem);
  return std::make_unique<BlockedScatterKernel<uint64_t, ReplaceCombiner>>(problem);
}

}  // namespace

void BlockedScatter(const Problem& problem, Candidates& candidates) {
  const sdk::Operation* operation = problem.Single("Scatter", {"axis", "mode"});
  if (operation == nullptr) return;
  if (operation->Text("mode") != "REPLACE" && !HasCombiners(problem.output())) return;
  const bool dense = (problem.tensors[0].IsRowMajor() || RepeatsOneValue(problem.tensors[0])) &&
                     problem.output().IsRowMajor();
  candidates.push_back({.name = "blocked",
                        .unusable_reason = dense ? "" : "needs dense data",
                        .overwritable_inputs = 1,
                        .create = [problem] { return MakeBlockedScatter(problem); }});
}

}  // namespace quern::cpu
