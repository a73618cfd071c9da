#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "test/conformance/test_case.h"

namespace quern::conformance {

// Draws problems of one kind, with extents at the edges of vectors, tiles and cache blocks.
struct Family {
  const char* name;
  int cases;
  // Returns false if the draw makes no valid problem.
  bool (*draw)(TestCase&);
};

std::span<const Family> Families();

// Calls body(seed, test) for the family's cases until it returns false. Further ones follow in
// float16, and with a hazard planted.
void ForEachCase(size_t family, double scale,
                 absl::FunctionRef<bool(int seed, const TestCase&)> body);

}  // namespace quern::conformance
