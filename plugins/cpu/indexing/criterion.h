#pragma once

#include <cmath>
#include <optional>

#include "plugins/cpu/common/codec.h"

namespace quern::cpu {

// What a FindWhere or a NonZero looks for.
class Criterion {
 public:
  static std::optional<Criterion> Parse(const sdk::Problem& problem) {
    if (problem.Single("NonZero", {}) != nullptr) return Criterion("NEQ", 0, 0);
    const sdk::Operation* operation = problem.Single("FindWhere", {"mode", "tolerance", "value"});
    if (operation == nullptr) return {};
    // A float mask is compared in its own type, in which 0.1 is not the double 0.1.
    const sdk::Tensor& mask = problem.tensors[0];
    double value = operation->Floats("value")[0], tolerance = operation->Floats("tolerance")[0];
    if (mask.data_type == QUERN_FLOAT32) tolerance = static_cast<float>(tolerance);
    if (mask.is_float()) {
      Codec(mask).StoreReal(&value, 0, value);
      value = Codec(mask).Real(&value, 0);
    }
    return Criterion(operation->Text("mode"), value, tolerance);
  }

  bool Matches(long double element) const {
    return (IsHighEnough(element) && IsLowEnough(element)) != is_negated_;
  }

  // These two bound a range of numbers, which holds the matches unless the criterion is negated.
  bool IsHighEnough(long double element) const { return !has_floor_ || Passes(Excess(element)); }
  bool IsLowEnough(long double element) const { return !has_ceiling_ || Passes(-Excess(element)); }
  bool is_negated() const { return is_negated_; }

 private:
  Criterion(std::string_view mode, double value, double tolerance)
      : has_floor_(!mode.starts_with('L')),
        has_ceiling_(!mode.starts_with('G')),
        is_strict_(mode.ends_with('T')),
        is_negated_(mode == "NEQ"),
        value_(value),
        tolerance_(has_floor_ && has_ceiling_ ? tolerance : 0) {}

  double Excess(long double element) const {
    return element == value_ ? 0 : static_cast<double>(element - value_);
  }
  bool Passes(double margin) const {
    return is_strict_ ? margin > 0 : margin >= 0 || -margin < tolerance_;
  }

  bool has_floor_, has_ceiling_, is_strict_, is_negated_;
  double value_, tolerance_;
};

}  // namespace quern::cpu
