#include "plugins/sdk/reduction.h"

namespace quern::sdk {

std::optional<Reduction> Reduction::Parse(const Problem& problem) {
  // The output's shape and type already reflect `axes` and `result`.
  const Operation* operation = problem.Single("Reduce", {"axes", "mode", "result"});
  if (operation == nullptr) return {};
  static constexpr std::string_view kModes[] = {"SUM", "SUM_SQR", "PRODUCT", "MIN", "MAX", "MEAN"};
  const auto* mode = std::ranges::find(kModes, operation->Text("mode"));
  if (mode == std::end(kModes)) return {};

  const Tensor& input = problem.tensors[0];
  Dims kept_shape = problem.output().shape, reduced_shape = input.shape;
  kept_shape.insert(kept_shape.begin(), input.rank() - problem.output().rank(), 1);
  for (int64_t axis = 0; axis < input.rank(); ++axis) {
    if (kept_shape[axis] != 1) reduced_shape[axis] = 1;
  }
  const Dims strides[] = {input.strides, problem.output().BroadcastTo(kept_shape).strides};
  const StridedLoop reduced(reduced_shape, {strides, 1});
  return Reduction{{static_cast<Mode>(mode - kModes), reduced.elements()},
                   StridedLoop(kept_shape, strides),
                   reduced};
}

}  // namespace quern::sdk
