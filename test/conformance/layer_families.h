// Cases of convolution and pooling.
#pragma once

#include "test/conformance/test_case.h"

namespace quern::conformance {

// Perhaps adds an addend and a clamp after the last operation, and finishes the case.
void AddEpilogue(TestCase& t, Arrangement arrangement);

bool Convolution(TestCase& t);
bool Deconvolution(TestCase& t);
bool Convolution3x3(TestCase& t);
bool BlockedConvolution(TestCase& t);
bool Depthwise(TestCase& t);
bool NarrowGroups(TestCase& t);
bool NetworkLayer(TestCase& t);
bool WideLayer(TestCase& t);
bool IntegerConvolution(TestCase& t);
bool Pooling(TestCase& t);
bool PlanarImage(TestCase& t);
// If `tiled`, it has more pixels and channels than a GPU's block takes at once.
bool BatchConvBias(TestCase& t, bool blocked, bool tiled = false);

}  // namespace quern::conformance
