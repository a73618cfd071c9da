// What a recurrence does at each step, once its products are summed.
#pragma once

#include <cstdint>
#include <span>

namespace quern::cpu {

struct CellSettings {
  enum class Activation { kSigmoid, kTanh, kRelu };

  Activation gate, candidate, output;
  // It is infinite if nothing is clipped.
  float clip;
};

// A GRU that resets before its product takes two phases for a step, and other cells take one.
enum class CellPhase { kRnn, kLstm, kLinearGru, kGruGates, kGruCandidate };

// One sample's vectors, each from its first unit on.
struct CellSample {
  // The input's products with all the gates' weights.
  const float* given;
  const float* previous;
  float* next;
  // An LSTM's cell, or a GRU's update gate between its two phases.
  float* memory;
  // What a GRU multiplies in its second phase.
  float* reset;
};

// Some units of some samples.
struct CellUpdate {
  static constexpr int64_t kMostGates = 4;

  CellPhase phase;
  CellSettings settings;
  std::span<const CellSample> samples;
  int64_t size, first_unit, units;
  // [sample][kMostGates][sum_stride], for these units alone. Each sum includes its part of `given`,
  // but for the last gate of kLinearGru. They are overwritten.
  float* sums;
  int64_t sum_stride;
  // [3][size], or null if there are none.
  const float* peepholes;
};

void UpdateCells(const CellUpdate& update);

}  // namespace quern::cpu
