// Each line is summed in order, as by the reference. Several advance together, since each step of
// one must wait for the step before it.
#include "plugins/cpu/common/bytes.h"
#include "plugins/cpu/common/combiners.h"
#include "plugins/cpu/common/line_loop.h"
#include "plugins/cpu/elemwise/rows.h"

namespace quern::cpu {
namespace {

template <typename T, typename Combiner>
class BlockedAccumulateKernel : public sdk::Kernel {
 public:
  explicit BlockedAccumulateKernel(const Problem& problem)
      : lines_(problem.output().shape, problem.operations[0].Int("axis"),
               {problem.output().strides, problem.tensors[0].strides}, problem.workers),
        exclusive_(problem.operations[0].Int("exclusive") != 0),
        reverse_(problem.operations[0].Int("reverse") != 0),
        output_step_(lines_.along().strides[0] * (reverse_ ? -1 : 1)),
        input_step_(lines_.along().strides[1] * (reverse_ ? -1 : 1)),
        combine_rows_(FindElemwiseFunction(problem.operations[0].Text("mode"),
                                           problem.output().data_type,
                                           problem.output().data_type)) {}

  void Run(const Call& call) const override {
    const sdk::StridedLoop::Axis &along = lines_.along(), &across = lines_.across();
    const int64_t start = reverse_ ? along.extent - 1 : 0;
    const bool by_rows =
        lines_.are_side_by_side() && across.strides[0] == 1 && across.strides[1] == 1;
    lines_.Parallel(call, [&](const LineLoop::Offsets& at, int64_t count, int64_t) {
      T* output = call.tensor<T>(1) + at[0] + start * along.strides[0];
      const T* input = call.tensor<T>(0) + at[1] + start * along.strides[1];
      if (by_rows) return AccumulateRows(input, output, count);
      int64_t i = 0;
      for (; i + 4 <= count; i += 4)
        AccumulateLines<4>(input + i * across.strides[1], output + i * across.strides[0]);
      for (; i < count; ++i)
        AccumulateLines<1>(input + i * across.strides[1], output + i * across.strides[0]);
    });
  }

 private:
  void AccumulateRows(const T* input, T* output, int64_t count) const {
    T identities[LineLoop::kMostLines];
    std::fill_n(identities, count, Combiner::kIdentity);
    if (exclusive_) CopyBytes(output, identities, count * sizeof(T));
    ElemwiseBlock block{.inputs = {Rows::Of(identities)}, .count = count};
    for (int64_t i = exclusive_ ? 1 : 0; i < lines_.along().extent; ++i, input += input_step_) {
      block.inputs[1] = Rows::Of(const_cast<T*>(input));
      block.output = Rows::Of(output + i * output_step_);
      combine_rows_(block);
      block.inputs[0] = block.output;
    }
  }

  template <int kLines>
  void AccumulateLines(const T* input, T* output) const {
    const int64_t output_gap = lines_.across().strides[0], input_gap = lines_.across().strides[1],
                  output_step = output_step_, input_step = input_step_;
    int64_t length = lines_.along().extent;
    T totals[kLines];
    std::fill_n(totals, kLines, Combiner::kIdentity);
    if (exclusive_) {
      for (int line = 0; line < kLines; ++line) output[line * output_gap] = Combiner::kIdentity;
      output += output_step;
      --length;
    }
    for (int64_t i = 0; i < length; ++i) {
#pragma GCC unroll 4
      for (int line = 0; line < kLines; ++line)
        totals[line] = Combiner::Combine(totals[line], input[line * input_gap + i * input_step]);
#pragma GCC unroll 4
      for (int line = 0; line < kLines; ++line)
        output[line * output_gap + i * output_step] = totals[line];
    }
  }

  // Over the output and the input.
  const LineLoop lines_;
  const bool exclusive_, reverse_;
  const int64_t output_step_, input_step_;
  const ElemwiseFunction combine_rows_;
};

}  // namespace

void BlockedAccumulate(const Problem& problem, Candidates& candidates) {
  if (problem.Single("Accumulate", {"axis", "exclusive", "mode", "reverse"}) == nullptr ||
      !HasCombiners(problem.output())) {
    return;
  }
  candidates.push_back(
      {.name = "blocked", .create = [problem] {
         return problem.operations[0].Text("mode") == "ADD"
                    ? MakeCombiningKernel<BlockedAccumulateKernel, AddCombiner>(problem)
                    : MakeCombiningKernel<BlockedAccumulateKernel, MulCombiner>(problem);
       }});
}

}  // namespace quern::cpu
