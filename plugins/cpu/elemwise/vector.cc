// A chain of element-wise operations and conversions as a kernel of its own.
#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/elemwise/chain_program.h"

namespace quern::cpu {
namespace {

using Offsets = sdk::StridedLoop::Offsets;

class VectorElemwiseKernel : public sdk::Kernel {
 public:
  VectorElemwiseKernel(const Problem& problem, ChainProgram program, const sdk::StridedLoop& loop)
      : program_(std::move(program)), loop_(loop), row_starts_(loop.Without({0})) {
    for (uint32_t tensor : program_.operands())
      element_bytes_.push_back(sdk::ElementBytes(problem.tensors[tensor].data_type));
  }

  void Run(const Call& call) const override {
    constexpr int64_t kTaskElements = 1 << 14, kLongRow = 1 << 11;
    const int64_t width = loop_.row().extent;
    if (width >= kLongRow) {
      loop_.ParallelRows(
          call, [&](const Offsets& at, int64_t count) { RunBlock(call, at, 1, count); },
          kTaskElements);
    } else {
      row_starts_.ParallelRows(
          call, [&](const Offsets& at, int64_t rows) { RunBlock(call, at, rows, width); },
          kTaskElements / width);
    }
  }

 private:
  void RunBlock(const Call& call, const Offsets& at, int64_t rows, int64_t count) const {
    ChainProgram::Operands operands;
    for (size_t i = 0; i < element_bytes_.size(); ++i) {
      const int64_t bytes = element_bytes_[i];
      operands[i] = {call.tensor<std::byte>(program_.operands()[i]) + at[i] * bytes,
                     row_starts_.row().strides[i] * bytes, loop_.row().strides[i] * bytes};
    }
    program_.Run(operands, rows, count);
  }

  const ChainProgram program_;
  const sdk::StridedLoop loop_, row_starts_;
  std::vector<int64_t> element_bytes_;
};

}  // namespace

void VectorElemwise(const Problem& problem, Candidates& candidates) {
  const std::optional<ChainProgram> program = ChainProgram::Compile(problem, problem.operations);
  if (!program) return;
  const Dims& shape = problem.output().shape;
  std::vector<Dims> strides;
  strides.reserve(program->operands().size());
  for (uint32_t tensor : program->operands())
    strides.push_back(problem.tensors[tensor].BroadcastTo(shape).strides);
  const sdk::StridedLoop loop(shape, strides);
  candidates.push_back({
      .name = "vector",
      .unusable_reason = loop.HasUnitRows() ? "" : "needs operands with the same innermost axis",
      .overwritable_inputs = ~uint64_t{0},
      .create = sdk::Factory<VectorElemwiseKernel>(problem, *program, loop),
  });
}

}  // namespace quern::cpu
