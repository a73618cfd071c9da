#include "graph/ir/problem.h"

#include <algorithm>

#include "absl/strings/str_join.h"

namespace quern {

double Problem::Flops() const {
  std::vector<Value> values;
  values.reserve(tensors.size());
  for (const Operand& tensor : tensors) {
    values.push_back({.type = {tensor.data_type, tensor.layout.shape()}});
  }
  double total = 0;
  for (const Operation& operation : operations) {
    const TensorType& result = values[operation.output].type;
    std::vector<const Value*> inputs;
    int64_t largest = result.elements();
    for (uint32_t input : operation.inputs) {
      inputs.push_back(&values[input]);
      largest = std::max(largest, values[input].type.elements());
    }
    total += operation.op->flops != nullptr
                 ? operation.op->flops({operation.attributes, inputs, result})
                 : static_cast<double>(largest);
  }
  return total;
}

std::string Problem::ToString() const {
  std::vector<std::string> parts;
  for (const Operation& operation : operations) {
    const std::string attributes = operation.attributes.ToString();
    parts.push_back(absl::StrCat("%", operation.output, " = ", operation.op->name, ".",
                                 operation.op->version, "(%", absl::StrJoin(operation.inputs, " %"),
                                 attributes.empty() ? "" : " ", attributes, ")"));
  }
  for (size_t i = 0; i <= input_count; ++i) {
    const Layout& layout = tensors[i].layout;
    const bool row_major = layout.IsDense(RowMajor(std::ssize(layout.shape())));
    parts.push_back(absl::StrCat("%", i, ": ", tensors[i].constant ? "const " : "",
                                 tensors[i].data_type, quern::ToString(layout.shape()),
                                 row_major ? "" : " by " + quern::ToString(layout.strides())));
    if (tensors[i].alignment != kFullAlignment)
      absl::StrAppend(&parts.back(), " aligned to ", tensors[i].alignment);
  }
  return absl::StrJoin(parts, "; ");
}

}  // namespace quern
