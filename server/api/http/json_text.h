// What lies between the bodies that clients send and the strict JSON that simdjson takes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace quern::api {

// Otherwise says what the body is instead, such as a JPEG.
absl::Status CheckStartsAsObject(std::string_view body);

// Rewrites the numbers that strict JSON parsers refuse: NaN and the infinities become strings, and
// integers beyond 64 bits become floats. Fails, naming the place, at what can be no part of JSON.
absl::StatusOr<std::string> ToStrictJson(std::string_view json);

// The value of "NaN", "Infinity", "-Infinity" and their like.
std::optional<double> ParseNonFinite(std::string_view word);

}  // namespace quern::api
