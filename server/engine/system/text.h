#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace quern {

// A UTF-8 file as an editor saves it, without a byte-order mark and with every line ending in "\n".
absl::StatusOr<std::string> DecodeText(std::string_view content);

// With U+FFFD for each byte that is not UTF-8.
std::string AsUtf8(std::string_view bytes);

// With its quotes.
std::string JsonString(std::string_view bytes);

}  // namespace quern
