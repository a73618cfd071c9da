// Turns Triton's instance groups into the model option `device`.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "proto/model_config.pb.h"
#include "server/engine/engine.h"

namespace quern {

struct GroupPlacement {
  // Quern runs one copy of a model, so the first group that gets a GPU decides. It fails if the
  // daemon has GPUs, and groups of KIND_GPU name only others.
  static absl::StatusOr<GroupPlacement> Choose(const inference::ModelConfig& config,
                                               const Engine& engine,
                                               std::string_view default_device);

  // Empty if the groups leave it to the daemon's default.
  std::string device;
  // Set if the model does not get all the devices that they ask for.
  std::string warning;
};

}  // namespace quern
