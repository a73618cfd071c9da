#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace quern {

// NOT_FOUND if there is no such file.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Replaces a file with what `content` returns, creating its folder if need be. Processes take
// turns, so `content` may merge with the old file. Once this returns the new one is on disk, and a
// crash before that leaves the old one whole.
absl::Status ReplaceFile(const std::filesystem::path& path,
                         absl::FunctionRef<std::string()> content);

// No such file is no error.
absl::Status RemoveFile(const std::filesystem::path& path);

}  // namespace quern
