#pragma once

#include <string>

#include "server/engine/device/device.h"
#include "test/conformance/test_case.h"

namespace quern::conformance {

// Runs a usable candidate in guarded memory, and holds it to the reference and to what it declares.
// Returns what it did wrong, or an empty string.
std::string FindFault(Device& device, const TestCase& test, const Array& expected,
                      const Candidate& candidate);

}  // namespace quern::conformance
