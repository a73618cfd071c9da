#include "server/engine/program/words.h"

#include <algorithm>
#include <clocale>
#include <cwctype>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "graph/ir/errors.h"
#include "utf8_validity.h"

namespace quern {
namespace {

bool ContinuesCharacter(char byte) { return (byte & 0xC0) == 0x80; }

int64_t CountCharacters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, ContinuesCharacter);
}

size_t NextCharacter(std::string_view text, size_t position) {
  do {
    ++position;
  } while (position < text.size() && ContinuesCharacter(text[position]));
  return position;
}

wint_t CodePointOf(std::string_view character) {
  const auto first = static_cast<uint8_t>(character[0]);
  wint_t code = character.size() == 1 ? first : first & (0x7F >> character.size());
  for (const char byte : character.substr(1)) code = code << 6 | (byte & 0x3F);
  return code;
}

void AppendCodePoint(wint_t code, std::string& text) {
  const int later = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text += static_cast<char>(later == 0 ? code : 0xFF80 >> later | code >> 6 * later);
  for (int i = later - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
}

}  // namespace

absl::StatusOr<std::unique_ptr<RE2>> CompilePattern(std::string_view pattern, bool takes_longest,
                                                    int64_t max_bytes) {
  RE2::Options options(RE2::Quiet);
  options.set_max_mem(max_bytes);
  options.set_longest_match(takes_longest);
  auto compiled = std::make_unique<RE2>(pattern, options);
  if (compiled->ok()) return compiled;
  return InvalidArgument("the regular expression is invalid: ", compiled->error());
}

Words SplitAt(std::string_view text, std::string_view delimiter, int64_t most_cuts) {
  const int most = most_cuts < 0 || most_cuts > INT32_MAX ? INT32_MAX : static_cast<int>(most_cuts);
  if (text.empty()) return {};
  if (!delimiter.empty())
    return absl::StrSplit(text, absl::MaxSplits(absl::ByString(delimiter), most));
  Words words;
  for (text = absl::StripAsciiWhitespace(text); !text.empty();) {
    const auto end =
        std::ssize(words) < most ? std::ranges::find_if(text, absl::ascii_isspace) : text.end();
    words.emplace_back(text.begin(), end);
    text = absl::StripLeadingAsciiWhitespace(std::string_view(end, text.end()));
  }
  return words;
}

Words Characters(std::string_view text) {
  Words characters;
  for (; !text.empty(); text.remove_prefix(characters.back().size()))
    characters.push_back(text.substr(0, NextCharacter(text, 0)));
  return characters;
}

Words Matches(std::string_view text, const RE2& pattern, int64_t least_characters) {
  Words words;
  std::string_view match;
  for (size_t from = 0;
       from < text.size() && pattern.Match(text, from, text.size(), RE2::UNANCHORED, &match, 1);) {
    from = match.data() - text.data();
    const bool counts = !match.empty() && CountCharacters(match) >= least_characters;
    if (counts) words.push_back(match);
    from = counts ? from + match.size() : NextCharacter(text, from);
  }
  return words;
}

Words SplitAtEach(std::string_view text, std::span<const std::unique_ptr<RE2>> separators,
                  int64_t least_characters) {
  Words words = {text};
  for (const std::unique_ptr<RE2>& separator : separators) {
    for (const std::string_view word : std::exchange(words, {})) {
      const char* begin = word.data();
      for (const std::string_view cut : Matches(word, *separator, 1))
        words.emplace_back(std::exchange(begin, cut.data() + cut.size()), cut.data());
      words.emplace_back(begin, word.data() + word.size());
    }
    std::erase_if(words,
                  [&](std::string_view word) { return CountCharacters(word) < least_characters; });
  }
  return words;
}

absl::Status CheckIsUtf8(std::string_view text) {
  if (utf8_range::IsStructurallyValid(text)) return absl::OkStatus();
  return InvalidArgument("expected UTF-8, got a string that starts '",
                         absl::CHexEscape(text.substr(0, 40)), "'");
}

absl::StatusOr<std::string> ChangeCase(std::string_view text, bool to_upper) {
  if (std::ranges::all_of(text, absl::ascii_isascii))
    return to_upper ? absl::AsciiStrToUpper(text) : absl::AsciiStrToLower(text);
  ABSL_RETURN_IF_ERROR(CheckIsUtf8(text));
  static locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (unicode == nullptr)
    return Unimplemented("changing the case of letters beyond ASCII needs the locale C.UTF-8");
  std::string changed;
  for (const std::string_view character : Characters(text))
    AppendCodePoint((to_upper ? towupper_l : towlower_l)(CodePointOf(character), unicode), changed);
  return changed;
}

}  // namespace quern
