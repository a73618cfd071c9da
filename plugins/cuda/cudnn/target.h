#pragma once

#include <optional>

#include "plugins/cuda/cudnn/descriptor.h"

namespace quern::cuda {

// The GPU that cuDNN plans for.
struct Target {
  // Empty, so that it is the selected one. Tests link another definition, which describes an H100
  // and lets the real cuDNN plan on a machine that has no GPU.
  static std::optional<Descriptor> Described();

  // One of the two is set.
  cudnnHandle_t handle = nullptr;
  std::optional<Descriptor> described;
};

}  // namespace quern::cuda
