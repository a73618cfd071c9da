#include "graph/ops/standard_operators.h"

#include "graph/ops/families.h"

namespace quern {

OperatorRegistry StandardOperators() {
  OperatorRegistry registry;
  ops::AddArithmetic(registry);
  ops::AddBatchConvolution(registry);
  ops::AddContainers(registry);
  ops::AddControlFlow(registry);
  ops::AddConversions(registry);
  ops::AddConvolutions(registry);
  ops::AddDetection(registry);
  ops::AddEffects(registry);
  ops::AddElemwise(registry);
  ops::AddIndexing(registry);
  ops::AddQuantized(registry);
  ops::AddKeys(registry);
  ops::AddLearners(registry);
  ops::AddMatrices(registry);
  ops::AddResize(registry);
  ops::AddSearches(registry);
  ops::AddSelection(registry);
  ops::AddSequences(registry);
  ops::AddSignals(registry);
  ops::AddText(registry);
  ops::AddUnpooling(registry);
  ops::AddViews(registry);
  // When an operator's version goes up, add its registry.AddUpgrade here. None has yet.
  return registry;
}

namespace ops {

absl::StatusOr<DataType> CommonDataType(const Inference& node) {
  const Value& first = *node.inputs[0];
  for (const Value* input : node.inputs) {
    if (input->type.data_type != first.type.data_type) {
      return InvalidArgument("inputs must have one type, but '", first.name, "' is ", first.type,
                             " and '", input->name, "' is ", input->type);
    }
  }
  return first.type.data_type;
}

absl::StatusOr<DataType> CommonFloatType(const Inference& node) {
  ABSL_ASSIGN_OR_RETURN(const DataType type, CommonDataType(node));
  if (!IsFloat(type)) return InvalidArgument("expected floating-point inputs, got ", type);
  return type;
}

absl::StatusOr<int64_t> ListLength(const Value& list) {
  const TensorType& type = list.type;
  if (type.rank() == 1 && type.shape[0] != kOpen && type.shape[0] <= kMaxRank) return type.shape[0];
  if (type.shape == Dims{kOpen})
    return NeedsExtents("expected '", list.name, "' to be a list of fixed length, got ", type);
  return InvalidArgument("expected '", list.name, "' to be a list of fixed length, at most ",
                         kMaxRank, ", got ", type);
}

absl::StatusOr<Dims> ListedExtents(const Value& list) {
  ABSL_RETURN_IF_ERROR(ListLength(list).status());
  ABSL_ASSIGN_OR_RETURN(Dims extents,
                        list.constant ? list.constant->ToInts() : list.KnownElements());
  for (int64_t& extent : extents) {
    if (extent >= 0) continue;
    if (list.constant) return InvalidArgument("expected extents, got ", ToString(extents));
    extent = kOpen;
  }
  return extents;
}

absl::StatusOr<int64_t> NormalizeAxis(Inference& node) {
  ABSL_ASSIGN_OR_RETURN(const int64_t axis,
                        ResolveAxis(node.attributes.Int("axis"), node.input(0).rank()));
  node.attributes["axis"] = Dims{axis};
  return axis;
}

absl::StatusOr<TensorType> SameType(Inference node) { return node.input(0); }

std::optional<Layout> ViewReshaped(NodeView node, const Layout& input) {
  return input.Reshaped(node.output.shape);
}

}  // namespace ops
}  // namespace quern
