// Inputs for trials, and the check of their answers.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "graph/ir/data_type.h"

namespace quern {

// Finite, modest values that depend only on the seed.
void FillRandomly(DataType type, std::span<std::byte> memory, uint64_t seed);
// The same, but most bytes are small, as trained weights are. A kernel's time may depend on that.
void FillLikeWeights(DataType type, std::span<std::byte> memory, uint64_t seed);

// How an answer differs by more than rounding explains, or empty if it does not. Both must have
// started as 0xFF bytes, so that a missing or a stray write shows too.
std::string DescribeMismatch(DataType type, std::span<const std::byte> expected,
                             std::span<const std::byte> actual, double product_error);

// For float32 and float16. Any other type has none.
bool HasNan(DataType type, std::span<const std::byte> memory);

}  // namespace quern
