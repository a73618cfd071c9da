#pragma once

#include "server/engine/program/datum.h"

namespace quern {

// ONNX's ImageDecoder.
absl::StatusOr<Datum> DecodeImage(std::string_view file, std::string_view pixel_format,
                                  int64_t max_pixels, MemoryBudget& memory);

}  // namespace quern
