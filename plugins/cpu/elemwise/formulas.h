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
RealFormula FindRealFormula(std::string_view mode);
IntegerFormula FindIntegerFormula(std::string_view mode);

}  // namespace quern::cpu
