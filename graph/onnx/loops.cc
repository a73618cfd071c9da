#include "graph/onnx/loops.h"

#include "graph/onnx/lowerings/formulas.h"

namespace quern::onnx_import {
namespace {

using Results = absl::StatusOr<std::vector<ValueId>>;

// The loop's parameters begin with the trip's number and the condition.
constexpr size_t kFirstCarried = 2;

// Empty after an error.
std::vector<ValueId> EmitLoop(OnnxNode& node, ValueId trips, ValueId condition,
                              std::vector<ValueId> carried, BodyWriter body) {
  if (!node.status().ok()) return {};
  carried.insert(carried.begin(), {trips, condition});
  Results outputs = AddLoop(node.builder(), node.name(), std::move(carried), body);
  if (outputs.ok()) return *std::move(outputs);
  node.Fail(outputs.status());
  return {};
}

Expression Reversed(Expression x, int64_t axis) {
  return x.Emit("Slice", {x.List({-1}), x.List({INT64_MIN}), x.List({axis}), x.List({-1})});
}

// An attribute with a number for each of `count` tensors, which by default is 0.
Dims ListOrZeros(OnnxNode& node, std::string_view name, int64_t count) {
  Dims list = node.Take<Dims>(name).value_or(Dims(count));
  if (std::ssize(list) != count)
    node.Fail(InvalidArgument("expected ", count, " ", name, ", got ", list.size()));
  list.resize(count);
  return list;
}

// Each with the axis that is scanned first, and in the order in which it is read.
std::vector<Expression> ScannedInputs(OnnxNode& node, int64_t first, int64_t count) {
  const Dims axes = ListOrZeros(node, "scan_input_axes", count),
             backwards = ListOrZeros(node, "scan_input_directions", count);
  std::vector<Expression> inputs;
  for (int64_t i = 0; i < count; ++i) {
    Expression x = node.Input(first + i);
    x = x.MoveAxis(node.ResolvedAxis(axes[i], x.rank()), 0);
    // The reshape refuses a length that differs from the first input's.
    if (i > 0) x = x.Reshape({x.ShapeWith(0, inputs[0].Extent(0))});
    inputs.push_back(backwards[i] != 0 ? Reversed(x, 0) : x);
  }
  return inputs;
}

// One loop goes through all the sequences of the batch, and starts afresh at each. After the end of
// a short one it repeats the last element, and those results are dropped.
std::vector<ValueId> ScanBatch(OnnxNode& node, BodyWriter body, int64_t states, int64_t count) {
  const Expression grid = node.Input(1 + states).Extents({0, 1}), batch = grid.Part(0, 0, 1),
                   length = grid.Part(0, 1, 2), time = length.Iota(),
                   sample = batch.Iota().Unsqueeze({1});
  const Expression lengths =
      CheckedIndices(node.HasInput(0) ? node.Input(0).Reshape({batch}) : length.Broadcast(batch),
                     length + 1)
          .Unsqueeze({1});
  const Expression last = Max(lengths - 1, 0), step = Min(time, last);
  const auto inner = [](Expression x, int64_t from) { return x.Extents(Range(from, x.rank())); };
  const auto pick = [&](Expression x, Expression extent, Expression at) {
    return x.Reshape({batch, extent, inner(x, 2)})
        .Reshape({batch * extent, inner(x, 2)})
        .Gather((sample * extent + at).Flat());
  };
  std::vector<ValueId> carried, scanned;
  for (int64_t i = 0; i < states; ++i)
    carried.push_back(node.Input(1 + i).Scalar(0).Broadcast(inner(node.Input(1 + i), 1)));
  for (size_t i = 1 + states; const int64_t backwards : ListOrZeros(node, "directions", count))
    scanned.push_back(pick(node.Input(i++), length, backwards != 0 ? last - step : step));

  const auto trip = [&](GraphBuilder& builder, const std::vector<ValueId>& parameters) -> Results {
    NodeEmitter emitter(builder, node.name());
    const auto captured = [&](ValueId id) { return Expression(emitter, builder.Capture(id)); };
    const Expression number(emitter, parameters[0]), period = captured(length).AsScalar();
    std::vector<ValueId> arguments;
    arguments.reserve(states + count);
    for (int64_t i = 0; i < states; ++i) {
      arguments.push_back(Equal(FloorMod(number, period), 0)
                              .Select(captured(node.Input(1 + i)).Gather(number / period),
                                      parameters[kFirstCarried + i]));
    }
    for (ValueId input : scanned) arguments.push_back(captured(input).Gather(number));
    ABSL_RETURN_IF_ERROR(emitter.status());
    ABSL_ASSIGN_OR_RETURN(const std::vector<ValueId> given, body(builder, arguments));
    if (std::ssize(given) < states)
      return InvalidArgument("expected a body with ", states, " states");
    // The states are carried, and are stacked as well.
    std::vector<ValueId> results = {parameters[1]};
    results.insert(results.end(), given.begin(), given.begin() + states);
    results.insert(results.end(), given.begin(), given.end());
    return results;
  };
  const std::vector<ValueId> results =
      EmitLoop(node, batch * length, node.Scalar(1, DataType::kBool), carried, trip);

  std::vector<ValueId> outputs;
  for (int64_t i = 0; states + i < std::ssize(results); ++i) {
    const Expression stack = node.Wrap(results[states + i]);
    if (i < states) {
      const Expression initial = node.Input(1 + i);
      const Expression history =
          Concatenate({initial.Unsqueeze({1}), stack.Reshape({grid, inner(initial, 1)})}, 1);
      outputs.push_back(pick(history, length + 1, lengths));
    } else {
      outputs.push_back(Less(time, lengths)
                            .Unsqueeze(Range(2, stack.rank() + 1))
                            .Select(stack.Reshape({grid, inner(stack, 1)}), stack.Scalar(0)));
    }
  }
  return outputs;
}

}  // namespace

std::vector<ValueId> LowerLoop(OnnxNode& node, BodyWriter body) {
  std::vector<ValueId> carried;
  for (size_t i = kFirstCarried; i < node.input_count(); ++i) carried.push_back(node.Input(i));
  return EmitLoop(node, node.HasInput(0) ? node.Input(0) : node.List({INT64_MAX}),
                  node.InputOr(1, 1, DataType::kBool), std::move(carried), body);
}

std::vector<ValueId> LowerScan(OnnxNode& node, BodyWriter body) {
  // In opset 8, the first input has the lengths of a batch of sequences.
  const int64_t first = node.opset() < 9 ? 1 : 0;
  const int64_t scanned_count = node.Int("num_scan_inputs", 0),
                states = static_cast<int64_t>(node.input_count()) - first -
                         std::max<int64_t>(scanned_count, 0);
  if (scanned_count < 1 || states < 0 || states > node.output_count())
    return {node.Fail(InvalidArgument("cannot scan ", scanned_count, " of its inputs"))};
  if (node.opset() < 9) return ScanBatch(node, body, states, scanned_count);
  const std::vector<Expression> scanned = ScannedInputs(node, states, scanned_count);
  std::vector<ValueId> carried = node.Inputs();
  carried.resize(states);
  const auto trip = [&](GraphBuilder& builder, const std::vector<ValueId>& parameters) -> Results {
    NodeEmitter emitter(builder, node.name());
    std::vector<ValueId> arguments(parameters.begin() + kFirstCarried, parameters.end());
    for (ValueId input : scanned)
      arguments.push_back(emitter.Emit("Gather", {builder.Capture(input), parameters[0]}));
    ABSL_RETURN_IF_ERROR(emitter.status());
    ABSL_ASSIGN_OR_RETURN(std::vector<ValueId> results, body(builder, arguments));
    results.insert(results.begin(), parameters[1]);
    return results;
  };
  std::vector<ValueId> outputs =
      EmitLoop(node, scanned[0].Extent(0), node.Scalar(1, DataType::kBool), carried, trip);
  const int64_t stacks = std::max<int64_t>(std::ssize(outputs) - states, 0);
  const Dims axes = ListOrZeros(node, "scan_output_axes", stacks),
             backwards = ListOrZeros(node, "scan_output_directions", stacks);
  for (int64_t i = 0; i < stacks; ++i) {
    Expression stack = node.Wrap(outputs[states + i]);
    if (backwards[i] != 0) stack = Reversed(stack, 0);
    if (axes[i] != 0) stack = stack.MoveAxis(0, node.ResolvedAxis(axes[i], stack.rank()));
    outputs[states + i] = stack;
  }
  return outputs;
}

std::vector<ValueId> LowerSequenceMap(OnnxNode& node, BodyWriter body) {
  const std::vector<ValueId> inputs = node.Inputs();
  const auto is_sequence = [&](ValueId id) { return node.Describe(id).form.is_sequence; };
  const Expression length = node.Input(0).Emit("SequenceLength");
  for (ValueId input : inputs) {
    if (input != inputs[0] && is_sequence(input))
      length.Emit("CheckEqual", {node.Emit("SequenceLength", {input})}, {{"tolerance", Floats{0}}});
  }
  const auto trip = [&](GraphBuilder& builder, const std::vector<ValueId>& parameters) -> Results {
    NodeEmitter emitter(builder, node.name());
    std::vector<ValueId> arguments;
    for (ValueId input : inputs) {
      const ValueId own = builder.Capture(input);
      arguments.push_back(is_sequence(input) ? emitter.Emit("SequenceAt", {own, parameters[0]})
                                             : own);
    }
    ABSL_RETURN_IF_ERROR(emitter.status());
    ABSL_ASSIGN_OR_RETURN(const std::vector<ValueId> elements, body(builder, arguments));
    if (std::ssize(elements) != node.output_count())
      return InvalidArgument("expected a body with ", node.output_count(), " outputs");
    std::vector<ValueId> results = {parameters[1]};
    for (size_t i = 0; i < elements.size(); ++i)
      results.push_back(
          emitter.Emit("SequenceInsert", {parameters[kFirstCarried + i], elements[i]}));
    ABSL_RETURN_IF_ERROR(emitter.status());
    return results;
  };
  return EmitLoop(node, length, node.Scalar(1, DataType::kBool),
                  std::vector(node.output_count(), node.Emit("SequenceConstruct", {})), trip);
}

}  // namespace quern::onnx_import
