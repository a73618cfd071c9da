// Plain loops over every type, which the compiler vectorizes for each instruction set.
#pragma once

#include <optional>

#include "plugins/cpu/elemwise/rows.h"
#include "plugins/sdk/reduction.h"

namespace quern::cpu {

// Each of these is null, or empty, if there is none. None takes a quantized type.

// An Elemwise mode, or SELECT, whose `type` is that of its values.
ElemwiseFunction FindArithmeticLoop(std::string_view mode, QuernDataType type);
ElemwiseFunction FindCastLoop(QuernDataType from, QuernDataType to);

// The steps of a Reduce on an array of totals, each of which takes at most 8 bytes.
struct ReduceLoops {
  // Total i takes in the input's elements at i * across + j * along, for each j below `length`.
  // One of the two strides is 1.
  struct Lines {
    const void* input;
    int64_t length, along, across;
  };

  void (*start)(void* totals, int64_t count);
  void (*include)(const Lines& lines, void* totals, int64_t count);
  void (*merge)(const void* others, void* totals, int64_t count);
  // Each total stands for `terms` elements.
  void (*finish)(const void* totals, int64_t count, int64_t terms, void* output, int64_t stride);
};
std::optional<ReduceLoops> FindReduceLoops(sdk::Reducer::Mode mode, QuernDataType type);

}  // namespace quern::cpu
