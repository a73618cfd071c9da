#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/normalization/softmax_row.h"
#include "plugins/sdk/strided_loop.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/normalization/vector_softmax.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

// Over `count` rows, for each of some contiguous columns.
void SoftmaxAcross(const float* input, int64_t input_stride, float* output, int64_t output_stride,
                   int64_t count, int64_t columns, bool is_logarithm) {
  ForEachVector(columns, [&](auto access, int64_t column) HWY_ATTR {
    Vector most = Splat(-INFINITY), sum = Splat(0), lost = Splat(0);
    for (int64_t i = 0; i < count; ++i)
      most = hn::Max(most, access.Load(input + i * input_stride + column));
    for (int64_t i = 0; i < count; ++i) {
      const Vector power =
          ScaledExpOfNegative(hn::Sub(access.Load(input + i * input_stride + column), most));
      if (!is_logarithm) access.Store(power, output + i * output_stride + column);
      // Kahan's compensation.
      const Vector term = hn::Sub(power, lost), next = hn::Add(sum, term);
      lost = hn::Sub(hn::Sub(next, sum), term);
      sum = next;
    }
    const Vector log_sum = is_logarithm ? Log(hn::Mul(sum, Splat(1 / kExpScale))) : sum;
    for (int64_t i = 0; i < count; ++i) {
      float* element = output + i * output_stride + column;
      access.Store(
          is_logarithm
              ? hn::Sub(hn::Sub(access.Load(input + i * input_stride + column), most), log_sum)
              : hn::Div(access.Load(element), sum),
          element);
    }
  });
}

HWY_FLATTEN void LogSoftmaxAlong(const float* input, float* output, int64_t count) {
  Vector most = Splat(-INFINITY);
  ForEachVector(count, [&](auto access, int64_t offset) HWY_ATTR {
    most = hn::Max(most, access.Padded(access.Load(input + offset), -INFINITY));
  });
  most = hn::MaxOfLanes(Floats(), most);
  // Short float sums go into a double, so that a long row loses nothing.
  constexpr int64_t kRun = 32 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    Vector sum = Splat(0);
    MapVectors(
        std::min(kRun, count - first),
        [&](auto access, int64_t offset) HWY_ATTR {
          return ScaledExpOfNegative(hn::Sub(access.Load(input + first + offset), most));
        },
        [&](Vector power, auto access, int64_t)
            HWY_ATTR { sum = hn::Add(sum, access.Padded(power, 0)); });
    total += hn::ReduceSum(Floats(), sum);
  }
  const Vector log_sum = Splat(static_cast<float>(std::log(total / kExpScale)));
  ForEachVector(count, [&](auto access, int64_t offset) HWY_ATTR {
    access.Store(hn::Sub(hn::Sub(access.Load(input + offset), most), log_sum), output + offset);
  });
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(SoftmaxAcross);
HWY_EXPORT(LogSoftmaxAlong);

namespace {

class Kernel : public sdk::Kernel {
 public:
  Kernel(const sdk::Tensor& input, const sdk::Tensor& output, int64_t axis, bool is_logarithm)
      : is_logarithm_(is_logarithm),
        count_(input.shape[axis]),
        input_stride_(input.strides[axis]),
        output_stride_(output.strides[axis]),
        lines_(sdk::StridedLoop::AroundAxis(input, output, axis)) {}

  bool IsAlongRows() const { return count_ == 1 || (input_stride_ == 1 && output_stride_ == 1); }
  bool IsAcrossRows() const { return lines_.row().strides[0] == 1 && lines_.row().strides[1] == 1; }

  void Run(const Call& call) const override {
    const auto normalize = [&](const sdk::StridedLoop::Offsets& at, int64_t lines) {
      const float* input = call.tensor(0) + at[0];
      float* output = call.tensor(1) + at[1];
      if (!IsAlongRows()) {
        return HWY_DYNAMIC_DISPATCH(SoftmaxAcross)(input, input_stride_, output, output_stride_,
                                                   count_, lines, is_logarithm_);
      }
      const sdk::StridedLoop::Offsets& step = lines_.row().strides;
      for (int64_t i = 0; i < lines; ++i, input += step[0], output += step[1])
        is_logarithm_ ? HWY_DYNAMIC_DISPATCH(LogSoftmaxAlong)(input, output, count_)
                      : SoftmaxAlong({input, output, count_});
    };
    lines_.ParallelRows(call, normalize, RoundUp(CeilDiv(1 << 13, count_), IsAlongRows() ? 1 : 16));
  }

 private:
  const bool is_logarithm_;
  const int64_t count_, input_stride_, output_stride_;
  const sdk::StridedLoop lines_;
};

}  // namespace

void VectorSoftmax(const Problem& problem, Candidates& candidates) {
  const sdk::Operation* logarithm = problem.Single("LogSoftmax", {"axis"});
  const sdk::Operation* operation =
      logarithm != nullptr ? logarithm : problem.Single("Softmax", {"axis"});
  if (operation == nullptr || !problem.IsAll(QUERN_FLOAT32)) return;
  const Kernel kernel(problem.tensors[0], problem.output(), operation->Int("axis"),
                      logarithm != nullptr);
  // Which way it sums follows the strides, and those can follow the batch.
  candidates.push_back(
      {.name = "vector",
       .attributes = QUERN_ALGORITHM_REPRODUCIBLE | QUERN_ALGORITHM_ACCURACY_DEPENDS_ON_BATCH,
       .unusable_reason =
           kernel.IsAlongRows() || kernel.IsAcrossRows() ? "" : "needs a contiguous axis",
       .overwritable_inputs = 1,
       .create = sdk::Factory<Kernel>(kernel)});
}

}  // namespace quern::cpu
#endif
