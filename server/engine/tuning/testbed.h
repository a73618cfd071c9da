#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/engine/device/device.h"

namespace quern {

// Runs candidates for one problem on random data of its own, so that no model's state is touched.
// The problem and the candidates must outlive it.
class Testbed {
 public:
  struct Entrant {
    const Candidate* candidate;
    Kernel kernel;
    std::byte* packed;
  };

  // With `cold_weights`, each timed run finds its packed weights evicted from the caches.
  static absl::StatusOr<Testbed> Create(Device& device, const Problem& problem, Priority priority,
                                        bool cold_weights);

  absl::StatusOr<Entrant> Prepare(const Candidate& candidate);
  absl::Status RunAsReference(const Entrant& entrant);
  // How its answer differs from the reference's, or empty if it does not.
  absl::StatusOr<std::string> Check(const Entrant& entrant);
  // In seconds. Empty if a request interrupted it.
  absl::StatusOr<std::optional<double>> Time(const Entrant& entrant);

 private:
  // The memory of one output, and of its copies for comparing.
  struct Result {
    absl::Status Download(Turn& turn, std::byte* copy) const;

    DataType type;
    // With a margin on each side.
    int64_t bytes = 0;
    Allocation memory;
    int64_t compared_bytes = 0;
    // In the host's memory. The second is null if the output is there too.
    Allocation expected, downloaded;
  };

  Testbed(Device& device, const Problem& problem, Priority priority, bool cold_weights)
      : device_(&device), problem_(&problem), priority_(priority), cold_weights_(cold_weights) {}
  // Of the tensors that packing reads, or of those that a run uses.
  std::vector<void*> Pointers(const Candidate& candidate, bool packed) const;
  absl::Status Run(const Entrant& entrant, Turn& turn);
  // Whether any NaN comes out when the first input is nothing else.
  absl::StatusOr<bool> KeepsNan(const Entrant& entrant);
  // Leaves each result in that copy of it too, unless the copy is null.
  absl::Status RunOnCleanOutput(const Entrant& entrant, Allocation Result::* copy);

  Device* device_;
  const Problem* problem_;
  Priority priority_;
  bool cold_weights_;
  std::vector<Allocation> inputs_;
  std::vector<Result> results_;
  int64_t workspace_bytes_ = 0;
  Allocation workspace_;
  std::map<std::string, Allocation> packings_;
};

}  // namespace quern
