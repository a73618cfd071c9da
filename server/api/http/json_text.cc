#include "server/api/http/json_text.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "graph/ir/errors.h"

namespace quern::api {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
// These end a number or a word.
constexpr std::string_view kSeparators = " \t\r\n,:[]{}\"";

// How the files start that people send by mistake.
constexpr std::pair<std::string_view, std::string_view> kFileSignatures[] = {
    {"\xFF\xD8\xFF", "a JPEG picture; decode it into a tensor first, as `quern infer` does"},
    {"\x89PNG", "a PNG picture; decode it into a tensor first, as `quern infer` does"},
    {"\x93NUMPY", "a .npy file, which `quern infer` can send"},
    {"\x1F\x8B", "gzip data with no 'Content-Encoding: gzip'"},
    {"\xFF\xFE", "UTF-16 text; send it as UTF-8"},
    {"\xFE\xFF", "UTF-16 text; send it as UTF-8"},
    {std::string_view("{\0", 2), "UTF-16 text; send it as UTF-8"},
};

std::string Excerpt(std::string_view text) {
  constexpr size_t kShownBytes = 24;
  return absl::StrCat("'", absl::CHexEscape(text.substr(0, kShownBytes)),
                      text.size() > kShownBytes ? "...'" : "'");
}

// With both its quotes. Past the end of `text` if it is never closed.
size_t StringLength(std::string_view text) {
  size_t last = 1;
  while (last < text.size() && text[last] != '"') last += text[last] == '\\' ? 2 : 1;
  return last + 1;
}

// Appends a number or a word. Returns false if JSON has nothing like it.
bool AppendStrictWord(std::string_view word, std::string& strict) {
  if (ParseNonFinite(word)) {
    absl::StrAppend(&strict, "\"", word, "\"");
    return true;
  }
  strict += word;
  if (word == "true" || word == "false" || word == "null") return true;
  const std::string_view digits = absl::StripPrefix(word, "-");
  double real = 0;
  if (digits.empty() || !absl::ascii_isdigit(digits[0]) || !absl::SimpleAtod(word, &real) ||
      std::isinf(real)) {
    return false;
  }
  // JavaScript writes every float below 1e21 with digits alone.
  int64_t negative = 0;
  uint64_t positive = 0;
  if (std::ranges::all_of(digits, absl::ascii_isdigit) && !absl::SimpleAtoi(word, &negative) &&
      !absl::SimpleAtoi(word, &positive)) {
    strict += ".0";
  }
  return true;
}

}  // namespace

absl::Status CheckStartsAsObject(std::string_view body) {
  for (const auto& [signature, kind] : kFileSignatures) {
    if (body.starts_with(signature)) return InvalidArgument("expected a JSON object, got ", kind);
  }
  body = absl::StripLeadingAsciiWhitespace(absl::StripPrefix(body, kByteOrderMark));
  if (body.starts_with('{')) return absl::OkStatus();
  return InvalidArgument("expected a JSON object, got ",
                         body.empty() ? "an empty body" : "a body that starts " + Excerpt(body));
}

absl::StatusOr<std::string> ToStrictJson(std::string_view json) {
  std::string strict;
  strict.reserve(json.size());
  int64_t depth = 0;
  std::string_view rest = absl::StripPrefix(json, kByteOrderMark);
  for (rest = absl::StripLeadingAsciiWhitespace(rest);
       !rest.empty() && (strict.empty() || depth > 0);) {
    const size_t offset = json.size() - rest.size();
    const bool is_word = kSeparators.find(rest[0]) == std::string_view::npos;
    const size_t length = is_word          ? std::min(rest.find_first_of(kSeparators), rest.size())
                          : rest[0] == '"' ? StringLength(rest)
                                           : 1;
    if (length > rest.size())
      return InvalidArgument("the string at byte ", offset, " has no closing quote");
    const std::string_view token = rest.substr(0, length);
    if (!is_word) {
      strict += token;
    } else if (!AppendStrictWord(token, strict)) {
      return InvalidArgument(Excerpt(token), " at byte ", offset, " is no JSON value");
    }
    if (token == "{" || token == "[") ++depth;
    if (token == "}" || token == "]") --depth;
    rest.remove_prefix(length);
  }
  if (depth > 0)
    return InvalidArgument("it ends after ", json.size(), " bytes, with a bracket still open");
  if (absl::StripAsciiWhitespace(rest).empty()) return strict;
  return InvalidArgument(rest.size(), " bytes follow its end at byte ", json.size() - rest.size(),
                         "; binary tensors need the header Inference-Header-Content-Length");
}

std::optional<double> ParseNonFinite(std::string_view word) {
  const double sign = absl::ConsumePrefix(&word, "-") ? -1 : 1;
  if (word == "NaN") return std::nan("");
  if (word == "Infinity" || word == "Inf") return sign * HUGE_VAL;
  return std::nullopt;
}

}  // namespace quern::api
