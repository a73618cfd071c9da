#include "graph/ir/problem.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_join.h"
#include "graph/ir/byte_key.h"

namespace quern {
namespace {

// The extents up to this are each a class of their own.
constexpr int64_t kLargestExactExtent = 2;

bool IsInWiderClass(const Problem::Operand& tensor, size_t axis) {
  return tensor.open_axes[axis] && tensor.layout.shape()[axis] > kLargestExactExtent;
}

bool SharesItsClass(const Problem& problem) {
  return std::ranges::any_of(problem.tensors, [](const Problem::Operand& tensor) {
    for (size_t axis = 0; axis < tensor.layout.shape().size(); ++axis) {
      if (IsInWiderClass(tensor, axis)) return true;
    }
    return false;
  });
}

int64_t LargestInClass(const Problem::Operand& tensor, size_t axis) {
  const int64_t extent = tensor.layout.shape()[axis];
  return IsInWiderClass(tensor, axis)
             ? static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(extent)))
             : extent;
}

// 0 for an axis with no stride, 1 for the innermost, and so on. Negative if it runs backwards.
int64_t PlaceInMemory(const Layout& layout, size_t axis) {
  const int64_t own = layout.strides()[axis];
  const int64_t place = std::ranges::count_if(layout.strides(), [&](int64_t stride) {
    return stride != 0 && std::abs(stride) <= std::abs(own);
  });
  return own < 0 ? -place : place;
}

bool HasGaps(const Layout& layout) {
  int64_t elements = 1, span = 1;
  for (size_t axis = 0; axis < layout.shape().size(); ++axis) {
    if (layout.strides()[axis] == 0) continue;
    elements *= layout.shape()[axis];
    span += (layout.shape()[axis] - 1) * std::abs(layout.strides()[axis]);
  }
  return span != elements;
}

std::string ExactLayoutText(const Problem::Operand& tensor) {
  const Layout& layout = tensor.layout;
  const bool row_major = layout.IsDense(RowMajor(std::ssize(layout.shape())));
  return ToString(layout.shape()) + (row_major ? "" : " by " + ToString(layout.strides()));
}

std::string ClassLayoutText(const Problem::Operand& tensor) {
  const Layout& layout = tensor.layout;
  std::vector<std::string> extents;
  Dims places;
  for (size_t axis = 0; axis < layout.shape().size(); ++axis) {
    const int64_t largest = LargestInClass(tensor, axis);
    extents.push_back(IsInWiderClass(tensor, axis) ? absl::StrCat(largest / 2 + 1, "..", largest)
                                                   : absl::StrCat(largest));
    places.push_back(PlaceInMemory(layout, axis));
  }
  const bool row_major = layout.IsDense(RowMajor(std::ssize(layout.shape())));
  return absl::StrCat("[", absl::StrJoin(extents, ","), "]",
                      row_major ? "" : " in order " + ToString(places),
                      HasGaps(layout) ? " with gaps" : "");
}

std::string ProblemText(const Problem& problem,
                        std::string (*layout_text)(const Problem::Operand&)) {
  std::vector<std::string> parts;
  for (const Problem::Operation& operation : problem.operations) {
    Attributes shown = operation.attributes;
    std::erase_if(shown,
                  [&](const auto& item) { return !operation.op->Shows(item.first, item.second); });
    const std::string attributes = shown.ToString();
    parts.push_back(absl::StrCat("%", absl::StrJoin(operation.outputs, " %"), " = ",
                                 operation.op->name, ".", operation.op->version, "(%",
                                 absl::StrJoin(operation.inputs, " %"),
                                 attributes.empty() ? "" : " ", attributes, ")"));
  }
  for (size_t i = 0; i < problem.input_count + problem.output_count(); ++i) {
    const Problem::Operand& tensor = problem.tensors[i];
    parts.push_back(absl::StrCat("%", i, ": ", tensor.constant ? "const " : "", tensor.data_type,
                                 layout_text(tensor)));
    if (tensor.alignment != Problem::kFullAlignment)
      absl::StrAppend(&parts.back(), " aligned to ", tensor.alignment);
  }
  return absl::StrJoin(parts, "; ");
}

ByteKey KeyWithoutLayouts(const Problem& problem) {
  ByteKey key;
  key.Add(problem.input_count, problem.operations.size());
  for (const Problem::Operation& operation : problem.operations)
    key.AddList(operation.op->name).AddList(operation.inputs).AddAttributes(operation.attributes);
  for (const Problem::Operand& tensor : problem.tensors)
    key.AddType(tensor.data_type).Add(tensor.constant, tensor.alignment);
  return key;
}

}  // namespace

double Problem::Flops() const {
  std::vector<Value> values;
  values.reserve(tensors.size());
  for (const Operand& tensor : tensors) {
    values.push_back({.type = {tensor.data_type, tensor.layout.shape()}});
  }
  double total = 0;
  for (const Operation& operation : operations) {
    const TensorType& result = values[operation.outputs[0]].type;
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

std::string Problem::ToString() const { return ProblemText(*this, ExactLayoutText); }

std::string Problem::ClassToString() const {
  return ProblemText(*this, SharesItsClass(*this) ? ClassLayoutText : ExactLayoutText);
}

std::string Problem::Key() const {
  ByteKey key = KeyWithoutLayouts(*this);
  for (const Operand& tensor : tensors) key.AddLayout(tensor.layout);
  return key.Take();
}

std::string Problem::ClassKey() const {
  if (!SharesItsClass(*this)) return Key();
  ByteKey key = KeyWithoutLayouts(*this);
  for (const Operand& tensor : tensors) {
    key.Add(tensor.layout.shape().size(), HasGaps(tensor.layout));
    for (size_t axis = 0; axis < tensor.layout.shape().size(); ++axis)
      key.Add(LargestInClass(tensor, axis), PlaceInMemory(tensor.layout, axis));
  }
  return key.Take();
}

}  // namespace quern
