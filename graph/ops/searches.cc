// Operators whose output is as long as what they find.
#include "graph/ir/node_emitter.h"
#include "graph/ops/families.h"

namespace quern::ops {
namespace {

absl::StatusOr<TensorType> InferFindWhere(Inference node) {
  if (node.input(0).elements() > kMaxExtent)
    return InvalidArgument("int32 cannot index ", node.input(0));
  return TensorType{DataType::kInt32, {kOpen}};
}

std::vector<ValueId> ExpandCondTake(NodeEmitter& emitter, const std::vector<ValueId>& inputs,
                                    const Attributes& attributes) {
  const TensorType data = emitter.Type(inputs[0]), mask = emitter.Type(inputs[1]);
  if (!Compatible(data.shape, mask.shape)) {
    return {emitter.Fail(InvalidArgument("expected a mask of shape ", ToString(data.shape),
                                         ", got ", ToString(mask.shape)))};
  }
  const ValueId indices = emitter.Emit("FindWhere", {inputs[1]}, attributes);
  // Open extents can be compared only in a run.
  if (!IsStatic(data.shape) || !IsStatic(mask.shape)) {
    emitter.Emit("CheckEqual",
                 {emitter.Emit("Shape", {inputs[0]}), emitter.Emit("Shape", {inputs[1]})},
                 {{"tolerance", Floats{0}}});
  }
  return {emitter.Emit("Gather", {emitter.Reshape(inputs[0], {-1}), indices}), indices};
}

}  // namespace

void AddSearches(OperatorRegistry& registry) {
  const std::vector<AttributeSchema> comparison = {
      {"mode", "NEQ", {"EQ", "NEQ", "LT", "LEQ", "GT", "GEQ"}},
      {"value", Floats{0}},
      {"tolerance", Floats{1e-6}}};
  registry.Add({.name = "CondTake",
                .min_inputs = 2,
                .max_inputs = 2,
                .attributes = comparison,
                .expand = ExpandCondTake});
  // The row-major positions at which a mask meets the comparison.
  registry.Add({.name = "FindWhere",
                .attributes = comparison,
                .has_data_dependent_shape = true,
                .infer = InferFindWhere});
  registry.Add({
      .name = "NonZero",
      .has_data_dependent_shape = true,
      .infer = [](Inference node) -> absl::StatusOr<TensorType> {
        return TensorType{DataType::kInt64, {node.input(0).rank(), kOpen}};
      },
  });
}

}  // namespace quern::ops
