// The vector steps of the kernels that update a matrix again and again.
#pragma once

#include <cstdint>

namespace quern::cpu {

// One step of Gaussian elimination on [size, size], with the first element as the pivot. It leaves
// the first column as it is.
void EliminateBelow(double* corner, int64_t stride, int64_t size);

// Linear attention treats each column of its state by itself, so it works on strips of this width.
inline constexpr int64_t kStateStrip = 64;

struct StridedFloats {
  float operator[](int64_t i) const { return first[i * stride]; }

  const float* first;
  int64_t stride;
};

// One token's effect on [depth, kStateStrip].
struct StateUpdate {
  float* state;
  int64_t depth;
  StridedFloats key, decay;
  // It has kStateStrip elements.
  const float* value;
  // Null without the delta rule.
  const float* rate;
};
void UpdateState(const StateUpdate& update);
// Writes kStateStrip elements.
void ReadState(const float* state, int64_t depth, StridedFloats query, float* output);

}  // namespace quern::cpu
