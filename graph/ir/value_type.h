// The types of all that nodes can pass to each other, which is more than kernels can read.
#pragma once

#include <string>

#include "graph/ir/tensor_type.h"

namespace quern {

// How a value differs from a tensor of known type and rank. Only the host can read one that does.
struct Form {
  // What is known at load about the tensors in it.
  enum class Tensors {
    kTyped,
    // Each request decides their type and rank.
    kAny,
    // It holds none: it is an empty sequence or optional, or the result of a branch that fails.
    kNone,
  };

  bool is_plain() const { return *this == Form(); }
  // Nothing is known of it, not even whether it is a tensor.
  bool is_unknown() const { return tensors == Tensors::kAny && !is_sequence && !is_optional; }
  bool operator==(const Form&) const = default;

  Tensors tensors = Tensors::kTyped;
  bool is_sequence = false;
  bool is_optional = false;
};

inline constexpr Form kUnknownForm{Form::Tensors::kAny};

struct ValueType {
  // "float32[1,3]", or "a sequence of float32[-1]".
  std::string ToString() const;
  bool operator==(const ValueType& other) const {
    return form == other.form && (form.tensors != Form::Tensors::kTyped || tensor == other.tensor);
  }

  // That of each tensor in it, if they are typed.
  TensorType tensor;
  Form form;
};

// The narrowest type that covers both.
ValueType Join(const ValueType& a, const ValueType& b);

}  // namespace quern
