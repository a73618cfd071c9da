// Problems for the kernels that keep or compute with fewer than 32 bits.
#pragma once

#include "test/conformance/test_case.h"

namespace quern::conformance {

bool MixedMatMul(TestCase& t);
// Long and wide enough to be worth rounding.
bool DeepProduct(TestCase& t);
bool LongAttention(TestCase& t);
// Weights of which only a few are large.
bool TrainedBytes(TestCase& t);
bool ByteWindow(TestCase& t);
bool QuantizedArithmetic(TestCase& t);

}  // namespace quern::conformance
