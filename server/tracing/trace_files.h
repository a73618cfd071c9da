#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "server/tracing/trace.h"

namespace quern {

// Writes Triton's JSON trace files: PATH, or PATH.0, PATH.1 and so on. A file has its name only
// once it is complete, and until then is PATH.partial. Fails if it cannot write there.
absl::StatusOr<std::unique_ptr<TraceSink>> OpenTraceFiles(const std::filesystem::path& path);

}  // namespace quern
