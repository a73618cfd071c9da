// Operators that rearrange one tensor without computing.
#include <algorithm>

#include "graph/ops/families.h"

namespace quern::ops {
namespace {

absl::StatusOr<TensorType> SameType(Inference node) { return node.input(0); }

std::optional<Layout> ViewReshaped(NodeView node, const Layout& input) {
  return input.Reshaped(node.output.shape);
}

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
    if (available != taken) return mismatch();
  } else {
    if (taken == 0 || available % taken != 0) return mismatch();
    shape[rest - target.begin()] = available / taken;
  }
  return shape;
}

absl::StatusOr<TensorType> InferReshape(Inference node) {
  const Value& target = *node.inputs[1];
  if (target.type.rank() != 1 || target.type.shape[0] == kOpen || target.type.shape[0] > kMaxRank) {
    return InvalidArgument("expected a list of at most ", kMaxRank, " extents, got ", target.type);
  }
  TensorType output{node.input(0).data_type, Dims(target.type.shape[0], kOpen)};
  if (!target.constant) return output;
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

}  // namespace

void AddViews(OperatorRegistry& registry) {
  registry.Add({.name = "Identity", .infer = SameType, .view = ViewReshaped});
  // The scheduler inserts it where a view will not do.
  registry.Add({.name = "Copy", .infer = SameType, .flops = [](NodeView) { return 0.0; }});
  registry.Add({
      .name = "Reshape",
      .min_inputs = 2,
      .max_inputs = 2,
      .attributes = {{"allow_zero", Dims{0}}},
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
  });
}

}  // namespace quern::ops
