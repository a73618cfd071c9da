// Triton's `model_warmup`.
#pragma once

#include "server/engine/device/memory.h"
#include "server/models/servable/ports.h"

namespace quern {

struct WarmUpSample {
  struct Input {
    std::string name;
    // With the batch axis, if the model has one.
    TensorType type;
    std::string data;
    Reservation reservation;
  };

  // They borrow from it.
  std::vector<NamedInput> AsRequest() const;

  std::string name;
  int64_t count;
  std::vector<Input> inputs;
};

// It leaves out those whose batch_size is 0.
absl::StatusOr<std::vector<WarmUpSample>> ReadWarmUpSamples(const inference::ModelConfig& config,
                                                            const ModelSource& source,
                                                            MemoryBudget& memory);

}  // namespace quern
