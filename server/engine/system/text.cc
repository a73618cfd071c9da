#include "server/engine/system/text.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "utf8_validity.h"

namespace quern {

absl::StatusOr<std::string> DecodeText(std::string_view content) {
  absl::ConsumePrefix(&content, "\xEF\xBB\xBF");
  if (!utf8_range::IsStructurallyValid(content) || content.find('\0') != std::string_view::npos)
    return absl::InvalidArgumentError("it is not UTF-8 text; save it as UTF-8");
  return absl::StrReplaceAll(content, {{"\r\n", "\n"}, {"\r", "\n"}});
}

std::string AsUtf8(std::string_view bytes) {
  std::string text;
  for (size_t valid = 0; (valid = utf8_range::SpanStructurallyValid(bytes)) < bytes.size();) {
    text.append(bytes.substr(0, valid)).append("\uFFFD");
    bytes.remove_prefix(valid + 1);
  }
  return text.append(bytes);
}

std::string JsonString(std::string_view bytes) {
  std::string json = "\"";
  for (const char c : AsUtf8(bytes)) {
    if (c == '"' || c == '\\') json += '\\';
    if (static_cast<unsigned char>(c) < ' ') {
      absl::StrAppendFormat(&json, "\\u%04x", c);
    } else {
      json += c;
    }
  }
  return json + '"';
}

}  // namespace quern
