// The problems of several operations that the host offers, and the operators that stand for
// several.
#pragma once

#include "test/conformance/test_case.h"

namespace quern::conformance {

// The depthwise convolutions and poolings of real networks, on rows of several register tiles.
bool SlidingWindow(TestCase& t);
// Element-wise operations after a product, beyond its sums and clamp.
bool ProductWithTail(TestCase& t);
// An 8-bit product, brought back to 8 bits, and perhaps added to a quantized residual.
bool Requantized(TestCase& t);
// Element-wise operations before a pointwise convolution.
bool Prologue(TestCase& t);
// A depthwise convolution or a pooling, with a convolution before it, after it or both.
bool LayersInARow(TestCase& t);
// With stride 1, and mostly row-major, as users send it.
bool DenseBatchConvBias(TestCase& t);
bool Attention(TestCase& t);
bool LayerNormalization(TestCase& t);
bool Comparison(TestCase& t);

}  // namespace quern::conformance
