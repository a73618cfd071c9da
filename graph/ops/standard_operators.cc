#include "graph/ops/standard_operators.h"

#include "graph/ops/families.h"

namespace quern {

OperatorRegistry StandardOperators() {
  OperatorRegistry registry;
  ops::AddArithmetic(registry);
  ops::AddConvolutions(registry);
  ops::AddElemwise(registry);
  ops::AddIndexing(registry);
  ops::AddViews(registry);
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

}  // namespace ops
}  // namespace quern
