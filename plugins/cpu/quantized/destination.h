#pragma once

#include "plugins/sdk/epilogue.h"

namespace quern::cpu {

// Where the sums of some rows go, for a panel of a few columns. For c below `columns`:
//   outputs[r][c] = clamp(sum + bias[c] + addends[r][c])
// `bias` and `addends` may be null. Sums that stay int32 are only stored.
struct Destination {
  int64_t rows, columns;
  float* const* outputs;
  const float* bias;
  const float* const* addends;
  sdk::Clamp clamp;
};

}  // namespace quern::cpu
