// What the operators on strings do to one string.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "re2/re2.h"

namespace quern {

using Words = std::vector<std::string_view>;

absl::StatusOr<std::unique_ptr<RE2>> CompilePattern(
    std::string_view pattern, bool takes_longest, int64_t max_bytes = RE2::Options::kDefaultMaxMem);

// An empty delimiter stands for any run of white space. A negative `most_cuts` sets no limit.
Words SplitAt(std::string_view text, std::string_view delimiter, int64_t most_cuts);

// These three follow ONNX Runtime's Tokenizer. The text must be UTF-8.
Words Characters(std::string_view text);
Words Matches(std::string_view text, const RE2& pattern, int64_t least_characters);
Words SplitAtEach(std::string_view text, std::span<const std::unique_ptr<RE2>> separators,
                  int64_t least_characters);

absl::Status CheckIsUtf8(std::string_view text);
absl::StatusOr<std::string> ChangeCase(std::string_view text, bool to_upper);

}  // namespace quern
