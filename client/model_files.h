#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "absl/status/statusor.h"

namespace quern::client {

// Hands a part of a file to `send` in chunks, until that returns false.
absl::Status SendFile(const std::filesystem::path& file, uint64_t offset, uint64_t length,
                      uint64_t chunk_bytes, const std::function<bool(std::string)>& send);

// The file that a model names, with links followed. It must lie in the model's folder, or in that
// of the file which the model is a link to.
absl::StatusOr<std::filesystem::path> FindBeside(const std::filesystem::path& model,
                                                 const std::string& location);

}  // namespace quern::client
