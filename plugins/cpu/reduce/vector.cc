// Vectorizes along whichever of the two loops is contiguous in the input.
#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/loops/loops.h"

namespace quern::cpu {
namespace {

class VectorReduceKernel : public sdk::Kernel {
 public:
  // A task has some neighbouring outputs, and a part of the elements behind each.
  struct Division {
    Division(const sdk::Reduction& reduction, int64_t workers) {
      constexpr int64_t kTaskElements = 1 << 15;
      const int64_t total = reduction.kept.elements(),
                    terms = std::max<int64_t>(reduction.count, 1);
      const bool by_runs = reduction.reduced.row().strides[0] == 1;
      outputs = std::clamp<int64_t>(by_runs ? kTaskElements / terms : total, 1, kMaxOutputs);
      blocks = CeilDiv(total, outputs);
      const int64_t worthwhile =
          std::max<int64_t>(terms * std::min(outputs, total) / kTaskElements, 1);
      if (blocks > 0 && blocks < 4 * workers && workers > 1)
        parts = std::min(worthwhile, 2 * workers);
    }
    int64_t workspace_bytes() const { return parts > 1 ? blocks * parts * kBlockBytes : 0; }

    int64_t outputs, blocks, parts = 1;
  };

  VectorReduceKernel(sdk::Reduction reduction, ReduceLoops loops, Division division,
                     int64_t element_bytes)
      : reduction_(std::move(reduction)),
        loops_(loops),
        division_(division),
        element_bytes_(element_bytes) {}

  void Run(const Call& call) const override {
    const int64_t parts = division_.parts;
    const auto partial = [&](int64_t block, int64_t part) {
      return call.workspace() + (block * parts + part) * kBlockBytes;
    };
    if (parts > 1) {
      call.ParallelFor(division_.blocks * parts, [&](int64_t task, int64_t) {
        ForEachStretch(task / parts, [&](const Offsets& kept, int64_t count, int64_t first) {
          Total(call, kept, count, Share(reduction_.count, parts, task % parts),
                partial(task / parts, task % parts) + first * kTotalBytes);
        });
      });
    }
    call.ParallelFor(division_.blocks, [&](int64_t block, int64_t) {
      ForEachStretch(block, [&](const Offsets& kept, int64_t count, int64_t first) {
        alignas(64) std::byte totals[kBlockBytes];
        Total(call, kept, count, Share(parts > 1 ? 0 : reduction_.count, 1, 0), totals);
        for (int64_t part = 0; parts > 1 && part < parts; ++part)
          loops_.merge(partial(block, part) + first * kTotalBytes, totals, count);
        loops_.finish(totals, count, reduction_.count,
                      call.tensor<std::byte>(1) + kept[1] * element_bytes_,
                      reduction_.kept.row().strides[1]);
      });
    });
  }

 private:
  using Offsets = sdk::StridedLoop::Offsets;
  static constexpr int64_t kMaxOutputs = 1024, kTotalBytes = 8,
                           kBlockBytes = kMaxOutputs * kTotalBytes;

  // Calls body(offsets, count, first) for the evenly spaced outputs from the block's `first` on.
  void ForEachStretch(int64_t block, auto body) const {
    const int64_t begin = block * division_.outputs;
    int64_t first = 0;
    reduction_.kept.ForEachRow(begin,
                               std::min(begin + division_.outputs, reduction_.kept.elements()),
                               [&](const Offsets& kept, int64_t count) {
                                 body(kept, count, first);
                                 first += count;
                               });
  }

  void Total(const Call& call, const Offsets& kept, int64_t count, Share terms,
             std::byte* totals) const {
    const sdk::StridedLoop& reduced = reduction_.reduced;
    loops_.start(totals, count);
    reduced.ForEachRow(terms.begin, terms.end(), [&](const Offsets& at, int64_t length) {
      loops_.include({call.tensor<std::byte>(0) + (kept[0] + at[0]) * element_bytes_, length,
                      reduced.row().strides[0], reduction_.kept.row().strides[0]},
                     totals, count);
    });
  }

  const sdk::Reduction reduction_;
  const ReduceLoops loops_;
  const Division division_;
  const int64_t element_bytes_;
};

}  // namespace

void VectorReduce(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Reduction> reduction = sdk::Reduction::Parse(problem);
  if (!reduction) return;
  const QuernDataType type = problem.output().data_type;
  const std::optional<ReduceLoops> loops = FindReduceLoops(reduction->mode, type);
  // The mean of that many 32-bit integers could overflow its 64-bit sum.
  const bool may_overflow = !problem.output().is_float() && reduction->count > INT32_MAX;
  if (!loops || !problem.IsAll(type) || problem.tensors[0].quantized() || may_overflow) return;
  const bool contiguous = reduction->reduced.row().strides[0] == 1 ||
                          reduction->kept.row().strides[0] == 1 || reduction->kept.elements() == 1;
  const VectorReduceKernel::Division division(*reduction, problem.workers);
  // Which way it sums follows the strides, and those can follow the batch.
  candidates.push_back(
      {.name = "vector",
       .attributes = QUERN_ALGORITHM_REPRODUCIBLE | QUERN_ALGORITHM_ACCURACY_DEPENDS_ON_BATCH,
       .unusable_reason = contiguous ? "" : "needs a contiguous axis",
       .workspace_bytes = division.workspace_bytes(),
       .create = sdk::Factory<VectorReduceKernel>(*reduction, *loops, division,
                                                  sdk::ElementBytes(type))});
}

}  // namespace quern::cpu
