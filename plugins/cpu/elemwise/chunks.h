// Cuts a block into contiguous runs, so that a loop over one need know nothing of rows or
// broadcasts.
#pragma once

#include "plugins/cpu/elemwise/rows.h"

namespace quern::cpu {

// The output may lie exactly where an input does.
struct Chunk {
  std::array<const void*, 4> inputs;
  void* output;
  int64_t count;
  std::array<double, 2> parameters;
};

// `input_bytes` has the size of each input's elements, and then zeros.
void ForEachChunk(const ElemwiseBlock& block, std::array<int64_t, 4> input_bytes,
                  void (*map)(const Chunk&));

}  // namespace quern::cpu
