#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/quantized/quantize_rows.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {
namespace {

enum DynamicQuantizeTensor { kRealValues, kStoredBytes, kFoundScale, kFoundZeroPoint };

sdk::StridedLoop OverBytesAndValues(const Problem& problem) {
  const Dims strides[] = {problem.tensors[kStoredBytes].strides,
                          problem.tensors[kRealValues].strides};
  return {problem.tensors[kRealValues].shape, strides};
}

ByteRounding PublishRounding(const Call& call, ValueRange range) {
  const ByteRounding rounding(range);
  *call.tensor(kFoundScale) = rounding.scale;
  *call.tensor<uint8_t>(kFoundZeroPoint) = rounding.zero_point;
  return rounding;
}

class NaiveDynamicQuantizeKernel : public sdk::Kernel {
 public:
  explicit NaiveDynamicQuantizeKernel(const Problem& problem)
      : elements_(OverBytesAndValues(problem)) {}

  void Run(const Call& call) const override {
    const float* values = call.tensor(kRealValues);
    ValueRange range;
    elements_.ForEachElement(
        [&](const sdk::StridedLoop::Offsets& at) { range.Include(values[at[1]]); });
    const ByteRounding rounding = PublishRounding(call, range);
    elements_.ParallelElements(call, [&](const sdk::StridedLoop::Offsets& at) {
      call.tensor<uint8_t>(kStoredBytes)[at[0]] = rounding(values[at[1]]);
    });
  }

 private:
  const sdk::StridedLoop elements_;
};

class VectorDynamicQuantizeKernel : public sdk::Kernel {
 public:
  VectorDynamicQuantizeKernel(int64_t count, int64_t tasks, int64_t workers)
      : count_(count), tasks_(tasks), tasks_each_(CeilDiv(tasks, workers)) {}

  void Run(const Call& call) const override {
    const float* values = call.tensor(kRealValues);
    auto* ranges = reinterpret_cast<ValueRange*>(call.workspace());
    call.ParallelFor(tasks_, [&](int64_t task, int64_t) {
      const Share own(count_, tasks_, task);
      ranges[task] = FindValueRange(values + own.begin, own.count);
    });
    ValueRange whole;
    for (const ValueRange& part : std::span(ranges, tasks_)) {
      whole.Include(part.low);
      whole.Include(part.high);
    }
    const ByteRounding rounding = PublishRounding(call, whole);
    call.ParallelFor(tasks_, [&](int64_t task, int64_t) {
      // Each worker goes backwards, since what it read last is still in its cache.
      const Share own(count_, tasks_, task + tasks_each_ - 1 - 2 * (task % tasks_each_));
      RoundToBytes(rounding, values + own.begin, own.count,
                   call.tensor<uint8_t>(kStoredBytes) + own.begin);
    });
  }

 private:
  // There is one task, or as many for each worker.
  const int64_t count_, tasks_, tasks_each_;
};

}  // namespace

void DynamicQuantize(const Problem& problem, Candidates& candidates) {
  if (problem.Single("DynamicQuantize", {}) == nullptr) return;
  constexpr int64_t kTaskElements = 16 << 10;
  const sdk::StridedLoop elements = OverBytesAndValues(problem);
  const int64_t count = problem.tensors[kRealValues].elements();
  const bool is_one_row =
      count <= 1 || (elements.axes().size() == 1 && elements.row().strides[0] == 1 &&
                     elements.row().strides[1] == 1);
  const int64_t tasks =
      count <= kTaskElements ? 1 : RoundUp(count / kTaskElements, problem.workers);
  candidates.push_back({
      .name = "vector",
      .unusable_reason = is_one_row ? "" : "needs dense tensors of one layout",
      .estimated_seconds = Seconds(Product(count + 1, 0.5), tasks, problem.workers),
      .workspace_bytes = tasks * int64_t{sizeof(ValueRange)},
      .create = sdk::Factory<VectorDynamicQuantizeKernel>(count, tasks, problem.workers),
  });
  candidates.push_back(Naive<NaiveDynamicQuantizeKernel>(problem));
}

}  // namespace quern::cpu
