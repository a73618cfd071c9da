#pragma once

#include "server/models/servable/control_inputs.h"
#include "server/models/servable/state_pairs.h"

namespace quern {

// The inputs that the daemon supplies to each step of a sequence, and the outputs that it keeps for
// the next. It holds no sequence's values itself. Immutable.
class SequenceState {
 public:
  // One for each state. A value never changes, so the one before a step survives a step that fails.
  using Values = std::vector<std::shared_ptr<Output>>;
  // What the inputs of one step point into.
  struct Step {
    Values values;
    std::vector<std::string> controls;
    Reservation borrowed;
  };

  // Hides the ports that clients no longer give or get.
  static absl::StatusOr<SequenceState> Create(const ModelLayout& layout,
                                              std::span<const StatePair> pairs,
                                              const ModelSource& source, MemoryBudget& memory,
                                              Ports& ports);
  // A model's caches are all on one accelerator, if on any.
  struct Footprint {
    int64_t host_bytes = 0, accelerator_bytes = 0;
    Accelerator* accelerator = nullptr;
  };
  static Footprint FootprintOf(const Values& values);

  const Values& initial_values() const { return initial_values_; }
  // Fills in the inputs that the request has not given. `kept` are the values after the step
  // before.
  absl::Status Supply(const RequestTerms& terms, const Values& kept, Program::Inputs& inputs,
                      Step& step) const;
  // Moves the next values from the results into the step, and leaves copies of those `wanted`.
  absl::Status Capture(std::span<std::optional<Output>> results, std::span<const size_t> wanted,
                       MemoryBudget& memory, Step& step) const;

 private:
  struct Slot {
    size_t input;
    std::optional<size_t> output;
    std::string input_name, output_name;
    // What the graph takes. Absent if that may have any rank.
    std::optional<Dims> shape;
    bool ignores_empty_output;
  };

  absl::Status Add(const StatePair& pair, const inference::ModelConfig& config,
                   const ModelSource& source, MemoryBudget& memory, Ports& ports);

  std::vector<Slot> slots_;
  Values initial_values_;
  std::vector<ControlInput> controls_;
};

}  // namespace quern
