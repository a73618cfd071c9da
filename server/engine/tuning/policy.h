#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/engine/device/candidate.h"

namespace quern {

// Options by name, as flags, uploads and model configurations give them. See docs/tuning.md.
using Options = std::map<std::string, std::string>;

// Where a model runs, and how its algorithms are chosen.
struct Policy {
  enum class Tuning { kHeuristic, kCache, kProfile };
  // The least that float32 arithmetic may use.
  enum class Precision { kFloat32, kTf32, kFloat16, kBfloat16 };

  static absl::StatusOr<Policy> Parse(const Options& options);

  // What `forbidden` names, and what the precision rules out.
  Kinds AllForbidden() const;

  // As Engine::FindAccelerator reads it.
  std::string device = "auto";
  // Whether the CPU may run what the accelerator cannot.
  bool fallback = true;
  // Whether it may also run what it would finish before the tensors had crossed.
  bool weigh_transfers = true;
  Precision precision = Precision::kFloat32;
  Tuning tuning = Tuning::kProfile;
  uint32_t required_attributes = 0;
  Kinds forbidden;
  int64_t workspace_limit_bytes = std::numeric_limits<int64_t>::max();
  // For one load.
  absl::Duration tuning_budget = absl::Seconds(30);
  // Parse has already narrowed the members above to suit it.
  bool reproducible = false;
  // From a node's name to "plugin/name" or "name".
  std::map<std::string, std::string> pins;
  // The signatures to prepare at load, as ParseSignatures reads them.
  std::string shapes;
  // Other signatures lose their plans after this long unused.
  absl::Duration plan_idle_time = absl::Minutes(1);
  // For finding faults. Without the first, each node computes into memory of its own, as written.
  bool optimize = true;
  bool poison = false;
  // As ParsePassNames reads them.
  std::string disabled_passes;

  // The engine reads none of these, which concern how a model is served.
  // The pairs of input and output that each sequence keeps, and for how long while it is idle.
  std::string state;
  absl::Duration sequence_idle_time = absl::Minutes(1);
  // How long a Python worker that has work may be silent.
  absl::Duration hang_time = absl::Minutes(5);
};

}  // namespace quern
