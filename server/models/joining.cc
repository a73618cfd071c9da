#include "server/models/joining.h"

#include <algorithm>
#include <numeric>

#include "graph/ir/packed_strings.h"

namespace quern {
namespace {

using Requests = std::span<const Program::Inputs* const>;

std::vector<Dims> ShapesOfInput(Requests requests, size_t input) {
  std::vector<Dims> shapes;
  shapes.reserve(requests.size());
  for (const Program::Inputs* request : requests) shapes.push_back(request->signature[input]);
  return shapes;
}

absl::Status JoinOne(const Port& port, size_t input, Requests requests, MemoryBudget& memory,
                     JoinedInputs& joined) {
  Dims& shape = joined.inputs.signature[input];
  if (port.is_ragged) shape.resize(1);
  shape[0] = 0;
  for (const Dims& own : ShapesOfInput(requests, input))
    shape[0] += port.is_ragged ? ElementCount(own) : own[0];
  if (requests.size() == 1) return absl::OkStatus();
  const auto data_of = [&](const Program::Inputs* request) {
    return PackedData({port.type.data_type, request->signature[input]}, request->data[input]);
  };
  int64_t bytes = 0;
  for (const Program::Inputs* request : requests) bytes += std::ssize(data_of(request));
  ABSL_ASSIGN_OR_RETURN(joined.copies.emplace_back(), memory.Allocate(bytes, "a batch"));
  char* to = reinterpret_cast<char*>(joined.copies.back().get());
  joined.inputs.data[input] = to;
  joined.inputs.states.erase(input);
  for (const Program::Inputs* request : requests) {
    const std::string_view data = data_of(request);
    if (const auto state = request->states.find(input); state != request->states.end()) {
      ABSL_RETURN_IF_ERROR(state->second->CopyRowMajor(to));
    } else {
      std::ranges::copy(data, to);
    }
    to += data.size();
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<JoinedInputs> JoinInputs(const Ports& ports, Requests requests,
                                        MemoryBudget& memory) {
  JoinedInputs joined{*requests[0]};
  for (size_t i = 0; i < ports.inputs.size(); ++i) {
    if (joined.inputs.data[i] == nullptr || (requests.size() == 1 && !ports.inputs[i].is_ragged))
      continue;
    ABSL_RETURN_IF_ERROR(JoinOne(ports.inputs[i], i, requests, memory, joined));
  }
  for (const BatchInput& made : ports.batch_inputs) {
    const std::vector<Dims> shapes = ShapesOfInput(requests, made.source);
    ABSL_ASSIGN_OR_RETURN(const TensorType type, made.TypeFor(shapes));
    ABSL_ASSIGN_OR_RETURN(joined.copies.emplace_back(),
                          memory.Allocate(type.bytes(), "a batch_input"));
    made.Write(shapes, std::span(joined.copies.back().get(), type.bytes()));
    joined.inputs.signature.push_back(type.shape);
    joined.inputs.data.push_back(joined.copies.back().get());
  }
  return joined;
}

absl::StatusOr<std::vector<Dims>> ShapesOfParts(const Ports& ports, size_t output,
                                                const Dims& whole, Requests requests,
                                                std::span<const int64_t> samples) {
  const Port& port = ports.outputs[output];
  if (port.shaped_like_input) {
    std::vector<Dims> shapes = ShapesOfInput(requests, *port.shaped_like_input);
    int64_t elements = 0;
    for (const Dims& shape : shapes) elements += ElementCount(shape);
    if (elements == ElementCount(whole)) return shapes;
    return InvalidArgument("output '", port.name, "' has ", ElementCount(whole),
                           " elements, but the source_input of its batch_output has ", elements);
  }
  std::vector<Dims> shapes(requests.size(), whole);
  // A flat output of a ragged model might one day have as many elements as its batch has samples,
  // and would then be dealt to the wrong requests. So it must fail for a lone request too.
  if (requests.size() == 1 && std::ranges::none_of(ports.inputs, &Port::is_ragged)) return shapes;
  if (const int64_t rows = std::reduce(samples.begin(), samples.end());
      whole.empty() || whole[0] != rows) {
    return InvalidArgument("output '", port.name, "' must have a row for each of ", rows,
                           " samples, or be a batch_output, but is ",
                           TensorType{port.type.data_type, whole});
  }
  for (size_t i = 0; i < shapes.size(); ++i) shapes[i][0] = samples[i];
  return shapes;
}

}  // namespace quern
