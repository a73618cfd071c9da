#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"

namespace quern {

// Weights that a model keeps in a file of their own.
struct ExternalRange {
  // Relative to the model's folder, and never above it.
  std::string location;
  int64_t offset = 0;
  int64_t length = 0;
};

// Null where the model came alone.
using ExternalData = std::function<absl::StatusOr<std::string>(const ExternalRange&)>;

}  // namespace quern
