// Reads a classifier's scores.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace quern::cli {

// One label a line, in UTF-8. An empty line is a class without a label.
absl::StatusOr<std::vector<std::string>> ParseLabels(std::string_view content);

struct ScoredClass {
  size_t index;
  double score;
};
// Best first, with NaN last.
std::vector<ScoredClass> TopClasses(std::span<const float> scores, size_t count, bool softmax);

}  // namespace quern::cli
