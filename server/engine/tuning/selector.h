#pragma once

#include <atomic>
#include <filesystem>

#include "server/engine/tuning/algorithm_cache.h"
#include "server/engine/tuning/policy.h"
#include "server/engine/tuning/tuner.h"

namespace quern {

// Chooses algorithms on one device, from its cache, its tuner or the heuristic. Thread-safe.
class Selector {
 public:
  Selector(Device& device, std::filesystem::path cache_file)
      : device_(device), tuner_(device), cache_(std::move(cache_file), device.Environment()) {}

  // Measures only if given `conditions`, and the trials then serve the problem's whole size class.
  // The choice points into `candidates`.
  absl::StatusOr<Choice> Select(const Problem& problem, std::span<const Candidate> candidates,
                                const Constraints& constraints, Policy::Tuning tuning,
                                const Tuner::Conditions* conditions);

  Device& device() const { return device_; }
  Tuner& tuner() { return tuner_; }
  AlgorithmCache& cache() { return cache_; }
  uint64_t cache_hits() const { return cache_hits_; }
  uint64_t cache_misses() const { return cache_misses_; }

 private:
  Device& device_;
  Tuner tuner_;
  AlgorithmCache cache_;
  std::atomic<uint64_t> cache_hits_ = 0;
  std::atomic<uint64_t> cache_misses_ = 0;
};

}  // namespace quern
