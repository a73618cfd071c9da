#pragma once

#include <cstdint>
#include <string>

namespace quern::cpu {

// Directs all kernels to the best instruction set that the processor has, or to the one that
// QUERN_CPU_ISA names. Returns a description of it.
std::string SelectInstructionSet();

// Floats in a vector.
int64_t VectorLanes();

}  // namespace quern::cpu
