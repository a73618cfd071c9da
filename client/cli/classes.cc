#include "client/cli/classes.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/cli/console.h"
#include "utf8_validity.h"

namespace quern::cli {

absl::StatusOr<std::vector<std::string>> ParseLabels(std::string_view content) {
  content = WithoutByteOrderMark(content);
  if (!utf8_range::IsStructurallyValid(content) || content.find('\0') != std::string_view::npos) {
    return Mistake("it is not UTF-8 text; save it as UTF-8");
  }
  if (content.empty()) return Mistake("it is empty");
  std::vector<std::string> labels =
      absl::StrSplit(absl::StrReplaceAll(absl::StripTrailingAsciiWhitespace(content),
                                         {{"\r\n", "\n"}, {"\r", "\n"}}),
                     '\n');
  for (std::string& label : labels) absl::StripAsciiWhitespace(&label);
  return labels;
}

std::vector<ScoredClass> TopClasses(std::span<const float> scores, size_t count, bool softmax) {
  std::vector<ScoredClass> classes;
  classes.reserve(scores.size());
  for (size_t i = 0; i < scores.size(); ++i) classes.push_back({i, scores[i]});
  std::ranges::stable_sort(classes, std::greater(), [](const ScoredClass& c) {
    return std::isnan(c.score) ? -INFINITY : c.score;
  });
  if (softmax && !classes.empty()) {
    const double best = classes[0].score;
    double total = 0;
    for (ScoredClass& c : classes) total += c.score = std::exp(c.score - best);
    for (ScoredClass& c : classes) c.score /= total;
  }
  classes.resize(std::min(count, classes.size()));
  return classes;
}

}  // namespace quern::cli
