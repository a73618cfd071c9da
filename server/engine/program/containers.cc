#include "server/engine/program/containers.h"

#include <numeric>

namespace quern {
namespace {

absl::Status ExpectTensors(std::span<const Datum> data) {
  const auto other = std::ranges::find_if_not(data, &Datum::is_tensor);
  return other == data.end() ? absl::OkStatus()
                             : InvalidArgument("expected a tensor, got ", other->ToString());
}

// It may count from the end. With `may_be_end`, it may be just past the last element.
absl::StatusOr<int64_t> ReadPosition(const Datum& given, int64_t length, bool may_be_end) {
  ABSL_ASSIGN_OR_RETURN(const int64_t position, given.Integer());
  if (position >= -length && position < length + (may_be_end ? 1 : 0))
    return position < 0 ? position + length : position;
  return InvalidArgument("position ", position, " is out of range for a sequence of ", length);
}

absl::StatusOr<Dims> ReadSizes(std::span<const Datum> inputs, int64_t extent) {
  if (inputs.size() == 1) return Dims(extent, 1);
  ABSL_ASSIGN_OR_RETURN(Dims sizes, inputs[1].Integers());
  if (inputs[1].type().rank() == 0 && sizes[0] > 0) {
    const int64_t size = sizes[0];
    sizes.assign(extent / size, size);
    if (extent % size != 0) sizes.push_back(extent % size);
    return sizes;
  }
  const auto fits = [&](int64_t size) { return size >= 0 && size <= extent; };
  if (inputs[1].type().rank() == 1 && std::ranges::all_of(sizes, fits) &&
      std::reduce(sizes.begin(), sizes.end()) == extent) {
    return sizes;
  }
  return InvalidArgument("expected a positive size, or a list of sizes that add up to ", extent);
}

absl::StatusOr<Datum> SplitToSequence(const Node& node, std::span<const Datum> inputs,
                                      MemoryBudget& memory) {
  ABSL_RETURN_IF_ERROR(ExpectTensors(inputs));
  const TensorType& whole = inputs[0].type();
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(node.attributes.Int("axis"), whole.rank()));
  const int64_t extent = whole.shape[axis];
  // An empty tensor can have a very long axis.
  const bool has_list = inputs.size() > 1 && inputs[1].type().rank() > 0;
  const int64_t each =
      inputs.size() > 1 && !has_list ? std::max<int64_t>(inputs[1].Integer().value_or(1), 1) : 1;
  ABSL_ASSIGN_OR_RETURN(const Reservation listing,
                        memory.Reserve((has_list ? inputs[1].type().elements() : extent / each) *
                                           int64_t{sizeof(Datum) + sizeof(Output)},
                                       "a sequence"));
  ABSL_ASSIGN_OR_RETURN(const Dims sizes, ReadSizes(inputs, extent));
  const int64_t rows = ElementCount(std::span(whole.shape).first(axis));
  const int64_t slice_bytes =
      ElementCount(std::span(whole.shape).subspan(axis + 1)) * ElementBytes(whole.data_type);
  std::vector<Datum> parts;
  int64_t begin = 0;
  for (int64_t size : sizes) {
    Output part{whole};
    part.type.shape[axis] = size;
    if (inputs.size() == 1 && node.attributes.Int("keepdims") == 0)
      part.type.shape.erase(part.type.shape.begin() + axis);
    ABSL_RETURN_IF_ERROR(part.Allocate(memory, node.name));
    for (int64_t row = 0; row < rows && !part.data.empty(); ++row) {
      inputs[0].bytes().copy(&part.data[row * size * slice_bytes], size * slice_bytes,
                             (row * extent + begin) * slice_bytes);
    }
    begin += size;
    parts.emplace_back(std::move(part));
  }
  return Datum::Sequence(std::move(parts), memory);
}

// For the operators whose first input is a sequence.
absl::StatusOr<Datum> RunOnSequence(const Node& node, std::vector<Datum> inputs,
                                    MemoryBudget& memory) {
  using enum HostAction;
  if (!inputs[0].is_sequence())
    return InvalidArgument("expected a sequence, got ", inputs[0].ToString());
  ABSL_RETURN_IF_ERROR(ExpectTensors(std::span(inputs).subspan(1)));
  const HostAction action = node.op->host_action;
  const int64_t length = std::ssize(inputs[0].elements());
  if (action == kSequenceLength) return Datum::Scalar(length);
  if (action == kConcatFromSequence) {
    return Concatenate(inputs[0].elements(), node.attributes.Int("axis"),
                       node.attributes.Int("new_axis") != 0, memory);
  }
  const bool inserts = action == kSequenceInsert;
  const bool has_position = inputs.size() > (inserts ? 2 : 1);
  ABSL_ASSIGN_OR_RETURN(
      const int64_t position,
      ReadPosition(has_position ? inputs.back() : Datum::Scalar(inserts ? length : int64_t{-1}),
                   length, inserts));
  if (action == kSequenceAt) return inputs[0].elements()[position];
  std::vector<Datum> elements = std::move(inputs[0]).TakeElements();
  inserts ? elements.insert(elements.begin() + position, std::move(inputs[1]))
          : elements.erase(elements.begin() + position);
  return Datum::Sequence(std::move(elements), memory);
}

}  // namespace

absl::StatusOr<Datum> Concatenate(std::span<const Datum> parts, int64_t axis, bool stacks,
                                  MemoryBudget& memory) {
  if (parts.empty()) return InvalidArgument("cannot concatenate an empty sequence");
  ABSL_RETURN_IF_ERROR(ExpectTensors(parts));
  const TensorType& first = parts[0].type();
  ABSL_ASSIGN_OR_RETURN(axis, ResolveAxis(axis, first.rank() + (stacks ? 1 : 0)));
  Output whole{first};
  Dims& shape = whole.type.shape;
  if (!stacks) shape[axis] = kOpen;
  int64_t extent = 0;
  for (const Datum& part : parts) {
    if (part.type().data_type != first.data_type || !Compatible(part.type().shape, shape))
      return InvalidArgument("cannot join ", first, " and ", part.type(), " along axis ", axis);
    extent += stacks ? 1 : part.type().shape[axis];
  }
  if (stacks) shape.insert(shape.begin() + axis, 0);
  shape[axis] = extent;
  ABSL_RETURN_IF_ERROR(whole.Allocate(memory, "a concatenation"));
  const int64_t rows = whole.data.empty() ? 0 : ElementCount(std::span(shape).first(axis));
  char* to = whole.data.data();
  for (int64_t row = 0; row < rows; ++row) {
    for (const Datum& part : parts) {
      const size_t row_bytes = part.bytes().size() / rows;
      to += part.bytes().copy(to, row_bytes, row * row_bytes);
    }
  }
  return Datum(std::move(whole));
}

absl::StatusOr<Datum> RunContainerNode(const Node& node, std::vector<Datum> inputs,
                                       MemoryBudget& memory) {
  const bool has_element = !inputs.empty() && (inputs[0].is_tensor() || inputs[0].is_sequence());
  switch (node.op->host_action) {
    case HostAction::kSequenceConstruct:
      ABSL_RETURN_IF_ERROR(ExpectTensors(inputs));
      return Datum::Sequence(std::move(inputs), memory);
    case HostAction::kSplitToSequence:
      return SplitToSequence(node, inputs, memory);
    case HostAction::kOptional:
      return has_element ? std::move(inputs[0]) : Datum();
    case HostAction::kOptionalHasElement:
      return Datum::Scalar(has_element);
    case HostAction::kOptionalGetElement:
      if (!has_element) return InvalidArgument("the optional is empty");
      return std::move(inputs[0]);
    default:
      return RunOnSequence(node, std::move(inputs), memory);
  }
}

}  // namespace quern
