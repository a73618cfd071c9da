#include "plugins/sdk/epilogue.h"

#include <span>

namespace quern::sdk {
namespace {

bool IsElemwise(const Operation& operation, std::string_view mode) {
  return operation.Is("Elemwise", {"mode", "parameters"}) && operation.Text("mode") == mode;
}

// Only a constant counts: a residual looks the same at batch 1, and must be added in the same order
// at every batch size.
bool IsBias(const Tensor& tensor, const Tensor& output, int64_t channel_axis) {
  return tensor.constant && tensor.elements() == output.shape[channel_axis] &&
         tensor.BroadcastTo(output.shape).IsContiguousAlong(channel_axis) &&
         (tensor.elements() == 1 ||
          tensor.shape[channel_axis - output.rank() + tensor.rank()] == tensor.elements());
}

}  // namespace

std::optional<Clamp> ParseClamp(const Operation& operation) {
  if (IsElemwise(operation, "RELU")) return Clamp{.low = 0};
  if (!IsElemwise(operation, "CLAMP")) return {};
  const std::vector<double>& bounds = operation.Floats("parameters");
  return Clamp{static_cast<float>(bounds[0]), static_cast<float>(bounds[1])};
}

std::optional<Epilogue> Epilogue::Parse(const Problem& problem, int64_t channel_axis,
                                        int64_t bias) {
  // Other types must be rounded or saturated between the operations.
  if (problem.operations.size() > 1 && !problem.IsAll(QUERN_FLOAT32) &&
      !problem.IsAll(QUERN_FLOAT16))
    return {};
  if (bias >= 0 && !problem.tensors[bias].IsContiguousAlong(0)) return {};
  Epilogue epilogue{.bias = bias};
  uint32_t result = problem.operations[0].outputs[0];
  for (const Operation& operation : std::span(problem.operations).subspan(1)) {
    if (problem.tensors[result].shape != problem.output().shape) return {};
    const std::vector<uint32_t>& inputs = operation.inputs;
    if (const std::optional<Clamp> clamp = ParseClamp(operation)) {
      if (&operation != &problem.operations.back() || inputs[0] != result) return {};
      epilogue.clamp = *clamp;
      break;
    }
    if (!IsElemwise(operation, "ADD") || (inputs[0] == result) == (inputs[1] == result)) return {};
    const uint32_t other = inputs[0] == result ? inputs[1] : inputs[0];
    if (other >= problem.input_count) return {};
    if (epilogue.bias < 0 && IsBias(problem.tensors[other], problem.output(), channel_axis)) {
      epilogue.bias = other;
    } else if (epilogue.addend < 0) {
      epilogue.addend = other;
    } else {
      return {};
    }
    result = operation.outputs[0];
  }
  return epilogue;
}

}  // namespace quern::sdk
