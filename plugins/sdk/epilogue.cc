#include "plugins/sdk/epilogue.h"

#include <algorithm>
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

std::optional<Clamp> ParseClamp(const Operation& operation) {
  if (IsElemwise(operation, "RELU")) return Clamp{.low = 0};
  if (!IsElemwise(operation, "CLAMP")) return {};
  const std::vector<double>& bounds = operation.Floats("parameters");
  return Clamp{static_cast<float>(bounds[0]), static_cast<float>(bounds[1])};
}

bool IsRead(uint32_t tensor, std::span<const Operation> operations) {
  return std::ranges::any_of(operations, [&](const Operation& operation) {
    return std::ranges::count(operation.inputs, tensor) != 0;
  });
}

}  // namespace

std::optional<Epilogue> Epilogue::Parse(const Problem& problem, size_t product,
                                        int64_t channel_axis, int64_t bias) {
  if (bias >= 0 && !problem.tensors[bias].IsContiguousAlong(0)) return {};
  const std::span<const Operation> operations = problem.operations;
  Epilogue epilogue{.bias = bias, .end = product + 1};
  const Tensor& sums = problem.tensors[operations[product].outputs[0]];
  // Other types must be rounded or saturated between the operations.
  if (sums.data_type != QUERN_FLOAT32 && sums.data_type != QUERN_FLOAT16) return epilogue;
  for (; epilogue.end < operations.size(); ++epilogue.end) {
    const Operation& operation = operations[epilogue.end];
    const uint32_t result = operations[epilogue.end - 1].outputs[0];
    const std::vector<uint32_t>& inputs = operation.inputs;
    if (std::ranges::count(inputs, result) != 1 ||
        IsRead(result, operations.subspan(epilogue.end + 1)) ||
        problem.tensors[operation.outputs[0]].shape != sums.shape) {
      break;
    }
    if (const std::optional<Clamp> clamp = ParseClamp(operation)) {
      epilogue.clamp = *clamp;
      ++epilogue.end;
      break;
    }
    if (!IsElemwise(operation, "ADD")) break;
    const uint32_t other = inputs[0] == result ? inputs[1] : inputs[0];
    if (other >= problem.input_count) break;
    if (epilogue.bias < 0 && IsBias(problem.tensors[other], sums, channel_axis)) {
      epilogue.bias = other;
    } else if (epilogue.addend < 0) {
      epilogue.addend = other;
    } else {
      break;
    }
  }
  return epilogue;
}

}  // namespace quern::sdk
