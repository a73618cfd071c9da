#pragma once

#include <span>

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

}  // namespace quern::conformance
