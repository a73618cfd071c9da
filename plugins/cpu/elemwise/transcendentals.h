#pragma once

#include "plugins/cpu/elemwise/rows.h"

namespace quern::cpu {

// The functions of float32 that rows.cc lacks, and those of float64. Null for any other.
ElemwiseFunction FindTranscendental(std::string_view mode, QuernDataType type);

}  // namespace quern::cpu
