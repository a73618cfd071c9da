#include "graph/ir/value_type.h"

namespace quern {

std::string ValueType::ToString() const {
  const std::string tensors = form.tensors == Form::Tensors::kTyped ? absl::StrCat(tensor)
                              : form.tensors == Form::Tensors::kAny ? "any rank"
                                                                    : "nothing";
  return absl::StrCat(form.is_optional ? "an optional of " : "",
                      form.is_sequence ? "a sequence of " : "", tensors);
}

ValueType Join(const ValueType& a, const ValueType& b) {
  using enum Form::Tensors;
  const auto is_nothing = [](const Form& form) {
    return form.tensors == kNone && !form.is_sequence;
  };
  if (a.form.is_unknown() || b.form.is_unknown() ||
      (a.form.is_sequence != b.form.is_sequence && !is_nothing(a.form) && !is_nothing(b.form))) {
    return {.form = kUnknownForm};
  }
  ValueType joined = a.form.tensors == kNone ? b : a;
  joined.form.is_sequence = a.form.is_sequence || b.form.is_sequence;
  joined.form.is_optional = a.form.is_optional || b.form.is_optional;
  if (a.form.tensors == kNone || b.form.tensors == kNone) return joined;
  if (a.form.tensors == kAny || b.form.tensors == kAny ||
      a.tensor.data_type != b.tensor.data_type || a.tensor.rank() != b.tensor.rank()) {
    joined.form.tensors = kAny;
    return joined;
  }
  for (int64_t axis = 0; axis < a.tensor.rank(); ++axis) {
    if (a.tensor.shape[axis] != b.tensor.shape[axis]) joined.tensor.shape[axis] = kOpen;
  }
  return joined;
}

}  // namespace quern
