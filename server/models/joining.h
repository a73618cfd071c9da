// Makes a graph's inputs from those of some requests, and cuts its outputs apart again. Nothing is
// ever padded.
#pragma once

#include "server/models/servable/sequence_state.h"

namespace quern {

struct JoinedInputs {
  Program::Inputs inputs;
  // Empty where the data is that of the one request.
  std::vector<Allocation> copies;
  // For a request that belongs to no sequence, although its model has them.
  SequenceState::Step supplied;
};

// The requests are as Ports::Admit gave them. A ragged input is flattened, and any other is joined
// along its first axis.
absl::StatusOr<JoinedInputs> JoinInputs(const Ports& ports,
                                        std::span<const Program::Inputs* const> requests,
                                        MemoryBudget& memory);

// The shape of each request's part of an output. Fails unless they make up the whole.
absl::StatusOr<std::vector<Dims>> ShapesOfParts(const Ports& ports, size_t output,
                                                const Dims& whole,
                                                std::span<const Program::Inputs* const> requests,
                                                std::span<const int64_t> samples);

}  // namespace quern
