// Triton's `control_input`: inputs that tell a model where a request stands in its sequence.
#pragma once

#include "server/models/servable/request.h"

namespace quern {

struct ControlInput {
  using Given = inference::ModelSequenceBatching::ControlInput;

  // Hides the port of that name. For a model with no graph it adds one first.
  static absl::StatusOr<ControlInput> Create(const Given& given, bool is_batched, bool adds_port,
                                             Ports& ports);

  // Its one element, as a request would send it.
  absl::StatusOr<std::string> ValueFor(const SequenceStep& step) const;

  inference::ModelSequenceBatching::Control::Kind kind;
  size_t input;
  TensorType type;
  // For false and for true.
  std::string off, on;
};

}  // namespace quern
