// Each Elemwise mode, once for all real types and once for all integer types.
#pragma once

#include <array>
#include <string_view>

#include "plugins/cpu/common/codec.h"

namespace quern::cpu {

// A mode's parameters follow its operands.
using RealFormula = double (*)(double x, double y, double z, double w);
// The result is wrapped to the type afterwards.
using IntegerFormula = Wide (*)(const std::array<Wide, 4>& operands, const Codec& type);

// Null for a mode that has none.
RealFormula FindRealFormula(std::string_view mode, const Codec& type);
IntegerFormula FindIntegerFormula(std::string_view mode);

// A mode of two operands, on single elements of one type.
class Combination {
 public:
  Combination(std::string_view mode, const Codec& type)
      : type_(type), real_(FindRealFormula(mode, type)), integer_(FindIntegerFormula(mode)) {}

  bool exists() const { return real_ != nullptr; }
  void operator()(const void* x, const void* y, void* result) const {
    type_.is_real() ? type_.StoreReal(result, 0, real_(type_.Real(x, 0), type_.Real(y, 0), 0, 0))
                    : type_.StoreInteger(
                          result, 0, integer_({type_.Integer(x, 0), type_.Integer(y, 0)}, type_));
  }

 private:
  Codec type_;
  RealFormula real_;
  IntegerFormula integer_;
};

}  // namespace quern::cpu
