// Operators that rearrange one tensor without computing.
#include <algorithm>

#include "graph/ops/families.h"

namespace quern::ops {
namespace {

// The product of the extents, leaving out those that `skip` marks; kOpen if any other is.
int64_t ProductWithout(Dims shape, const std::vector<bool>& skip) {
  for (size_t axis = 0; axis < std::min(shape.size(), skip.size()); ++axis) {
    if (skip[axis]) shape[axis] = 1;
  }
  return ElementCount(shape);
}

absl::StatusOr<Dims> ResolveTarget(const Dims& input, const Dims& target, bool zero_copies) {
  const auto mismatch = [&] {
    return InvalidArgument("cannot reshape ", ToString(input), " to ", ToString(target));
  };
  ABSL_RETURN_IF_ERROR(CheckShape(target));
  if (std::ranges::count(target, -1) > 1) return mismatch();
  Dims shape = target;
  // A copied axis cancels out of the element count, so it may be open or empty.
  std::vector<bool> copied(shape.size());
  for (size_t axis = 0; axis < shape.size() && zero_copies; ++axis) {
    if (shape[axis] != 0) continue;
    if (axis >= input.size()) return mismatch();
    shape[axis] = input[axis];
    copied[axis] = true;
  }
  Dims given = target;
  std::ranges::replace(given, -1, 1);
  const int64_t available = ProductWithout(input, copied), taken = ProductWithout(given, copied);
  if (available == kOpen) return shape;
  const auto rest = std::ranges::find(target, -1);
  if (rest == target.end()) {
    if (available != taken && (ElementCount(input) != 0 || ElementCount(shape) != 0))
      return mismatch();
  } else {
    if (taken == 0 || available % taken != 0) return mismatch();
    shape[rest - target.begin()] = available / taken;
  }
  return shape;
}

absl::StatusOr<TensorType> InferReshape(Inference node) {
  const Value& target = *node.inputs[1];
  ABSL_ASSIGN_OR_RETURN(const int64_t rank, ListLength(target));
  TensorType output{node.input(0).data_type, Dims(rank, kOpen)};
  if (!target.constant) {
    std::ranges::transform(target.KnownElements(), output.shape.begin(),
                           [](int64_t extent) { return extent > 0 ? extent : kOpen; });
    return output;
  }
  ABSL_ASSIGN_OR_RETURN(const Dims extents, target.constant->ToInts());
  ABSL_ASSIGN_OR_RETURN(output.shape, ResolveTarget(node.input(0).shape, extents,
                                                    node.attributes.Int("allow_zero") == 0));
  return output;
}

absl::StatusOr<TensorType> InferFlatten(Inference node) {
  const TensorType& input = node.input(0);
  int64_t axis = node.attributes.Int("axis");
  if (axis != input.rank()) {
    ABSL_ASSIGN_OR_RETURN(axis, ResolveAxis(axis, input.rank()));
  }
  const std::span<const int64_t> shape = input.shape;
  return TensorType{input.data_type,
                    {ElementCount(shape.first(axis)), ElementCount(shape.subspan(axis))}};
}

absl::StatusOr<TensorType> InferSqueeze(Inference node) {
  const TensorType& input = node.input(0);
  ABSL_ASSIGN_OR_RETURN(const Dims axes, ResolveAxes(node.attributes.Ints("axes"), input.rank()));
  TensorType output{input.data_type};
  for (int64_t axis = 0; axis < input.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) {
      output.shape.push_back(input.shape[axis]);
    } else if (!Compatible(input.shape[axis], 1)) {
      return InvalidArgument("expected axis ", axis, " of ", input, " to have extent 1");
    }
  }
  return output;
}

absl::StatusOr<TensorType> InferUnsqueeze(Inference node) {
  TensorType output = node.input(0);
  const Dims& given = node.attributes.Ints("axes");
  if (std::ssize(given) > kMaxRank) return InvalidArgument("cannot add ", given.size(), " axes");
  ABSL_ASSIGN_OR_RETURN(Dims axes, ResolveAxes(given, output.rank() + std::ssize(given)));
  std::ranges::sort(axes);
  for (int64_t axis : axes) output.shape.insert(output.shape.begin() + axis, 1);
  return output;
}

absl::StatusOr<TensorType> InferTranspose(Inference node) {
  const TensorType& input = node.input(0);
  ABSL_ASSIGN_OR_RETURN(const Dims permutation,
                        ResolveAxes(node.attributes.Ints("permutation"), input.rank()));
  if (std::ssize(permutation) != input.rank()) {
    return InvalidArgument("permutation ", ToString(permutation), " does not fit ", input);
  }
  node.attributes["permutation"] = permutation;
  TensorType output{input.data_type};
  for (int64_t axis : permutation) output.shape.push_back(input.shape[axis]);
  return output;
}

absl::StatusOr<TensorType> InferBroadcast(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const Dims extents, ListedExtents(*node.inputs[1]));
  TensorType output = node.input(0);
  ABSL_ASSIGN_OR_RETURN(output.shape, BroadcastShapes(output.shape, extents));
  return output;
}

struct Cut {
  int64_t axis, begin, extent, step;
};

// As in NumPy: bounds may count from the end, and are clamped.
Cut MakeCut(int64_t axis, int64_t length, int64_t begin, int64_t end, int64_t step) {
  if (length == kOpen || length == 0) return {axis, 0, length, 1};
  // Any longer step also takes one element, and could overflow.
  step = std::clamp(step, -length, length);
  const int64_t last = step > 0 ? length : length - 1;
  begin = std::clamp<int64_t>(begin < 0 ? begin + length : begin, 0, last);
  end = std::clamp<int64_t>(end < 0 ? end + length : end, step > 0 ? 0 : -1, last);
  return {axis, begin, std::max<int64_t>(0, (end - begin + step + (step > 0 ? -1 : 1)) / step),
          step};
}

// The inputs after the first are starts, ends, and optionally axes and steps.
absl::StatusOr<std::vector<Cut>> ReadCuts(std::span<const Value* const> inputs) {
  const TensorType& source = inputs[0]->type;
  ABSL_ASSIGN_OR_RETURN(const int64_t count, ListLength(*inputs[1]));
  std::optional<Dims> lists[] = {{}, {}, RowMajor(count), Dims(count, 1)};
  for (size_t i = 1; i < inputs.size(); ++i) {
    ABSL_RETURN_IF_ERROR(inputs[i]->type.shape == Dims{kOpen} ? ListLength(*inputs[i]).status()
                                                              : absl::OkStatus());
    if (inputs[i]->type.shape != Dims{count}) {
      return InvalidArgument("expected '", inputs[i]->name, "' to list ", count, " values, got ",
                             inputs[i]->type);
    }
    lists[i - 1].reset();
    if (!inputs[i]->constant) continue;
    ABSL_ASSIGN_OR_RETURN(lists[i - 1], inputs[i]->constant->ToInts());
  }
  const auto& [starts, ends, given_axes, steps] = lists;
  ABSL_ASSIGN_OR_RETURN(const Dims axes,
                        ResolveAxes(given_axes.value_or(RowMajor(source.rank())), source.rank()));
  std::vector<Cut> cuts;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!starts || !ends || !given_axes || !steps) {
      cuts.push_back({axes[i], 0, kOpen, 1});
      continue;
    }
    if ((*steps)[i] == 0) return InvalidArgument("a step is 0");
    cuts.push_back(MakeCut(axes[i], source.shape[axes[i]], (*starts)[i], (*ends)[i], (*steps)[i]));
  }
  return cuts;
}

absl::StatusOr<TensorType> InferSlice(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Cut> cuts, ReadCuts(node.inputs));
  TensorType output = node.input(0);
  for (const Cut& cut : cuts) output.shape[cut.axis] = cut.extent;
  return output;
}

std::optional<Layout> ViewSlice(NodeView node, const Layout& input) {
  const std::vector<Cut> cuts = *ReadCuts(node.inputs);
  Layout layout = input;
  for (const Cut& cut : cuts) layout = layout.Sliced(cut.axis, cut.begin, cut.extent, cut.step);
  return layout;
}

}  // namespace

void AddViews(OperatorRegistry& registry) {
  registry.Add({
      .name = "Broadcast",
      .min_inputs = 2,
      .max_inputs = 2,
      .first_shape_input = 1,
      .infer = InferBroadcast,
      .view = [](NodeView node, const Layout& input) -> std::optional<Layout> {
        return input.BroadcastTo(node.output.shape);
      },
  });
  registry.Add({
      .name = "Slice",
      .min_inputs = 3,
      .max_inputs = 5,
      .first_shape_input = 1,
      .infer = InferSlice,
      .view = ViewSlice,
  });
  registry.Add({.name = "Identity", .infer = SameType, .view = ViewReshaped});
  // The scheduler inserts it where a view will not do.
  registry.Add({.name = "Copy", .infer = SameType, .only_copies = true, .flops = [](NodeView) {
                  return 0.0;
                }});
  registry.Add({
      .name = "Reshape",
      .min_inputs = 2,
      .max_inputs = 2,
      .attributes = {{"allow_zero", Dims{0}}},
      .first_shape_input = 1,
      .infer = InferReshape,
      .view = ViewReshaped,
  });
  registry.Add({
      .name = "Flatten",
      .attributes = {{"axis", Dims{1}}},
      .infer = InferFlatten,
      .view = ViewReshaped,
  });
  registry.Add({
      .name = "Squeeze",
      .attributes = {{"axes", Dims()}},
      .infer = InferSqueeze,
      .view = ViewReshaped,
  });
  registry.Add({
      .name = "Unsqueeze",
      .attributes = {{"axes", Dims()}},
      .infer = InferUnsqueeze,
      .view = ViewReshaped,
  });
  registry.Add({
      .name = "Transpose",
      .attributes = {{"permutation", Dims()}},
      .infer = InferTranspose,
      .view = [](NodeView node, const Layout& input) -> std::optional<Layout> {
        return input.Transposed(node.attributes.Ints("permutation"));
      },
      .permutation = [](const Attributes& given) -> const Dims& {
        return given.Ints("permutation");
      },
  });
}

}  // namespace quern::ops
