// Problems in the shapes and layouts that transformers give them.
#pragma once

#include "test/conformance/test_case.h"

namespace quern::conformance {

// With no mask, the keys' rows contiguous, and often more than one tile of queries and keys.
bool AttentionHeads(TestCase& t);
// Matrices along two axes, of which either operand may broadcast one or both.
bool StackedProduct(TestCase& t);
// A few lines of thousands of elements.
bool LongReduction(TestCase& t);

}  // namespace quern::conformance
