#include "plugins/cpu/reduce/reduction.h"

namespace quern::cpu {

std::optional<Reduction> Reduction::Parse(const Problem& problem) {
  const sdk::Operation* operation = problem.Single("Reduce", {"axes", "mode"});
  if (operation == nullptr || !problem.IsAll(QUERN_FLOAT32)) return {};
  const sdk::Tensor &input = problem.tensors[0], &output = problem.output();
  Dims reduced_shape(input.rank(), 1);
  for (int64_t axis : operation->Ints("axes")) reduced_shape[axis] = input.shape[axis];
  const std::string& mode = operation->Text("mode");
  const Dims strides[] = {input.strides, output.strides};
  return Reduction{mode == "SUM"    ? Mode::kSum
                   : mode == "MEAN" ? Mode::kMean
                                    : Mode::kMax,
                   StridedLoop(output.shape, strides), StridedLoop(reduced_shape, {strides, 1})};
}

}  // namespace quern::cpu
