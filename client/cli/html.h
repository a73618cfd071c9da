#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_replace.h"
#include "client/cli/console.h"

namespace quern::cli {

// Markup. Text gets in only by being escaped, so no name from a graph can become a tag.
class Html {
 public:
  using Attributes = std::initializer_list<std::pair<std::string_view, std::string>>;

  Html() = default;
  // NOLINTBEGIN(google-explicit-constructor): text is the commonest content.
  Html(const std::string& text) : markup_(Escape(text)) {}
  Html(const char* text) : markup_(Escape(text)) {}
  // NOLINTEND(google-explicit-constructor)

  // For literals in the source.
  static Html Verbatim(std::string_view markup) {
    Html html;
    html.markup_ = markup;
    return html;
  }

  static Html Tag(std::string_view name, Attributes attributes, const Html& content = {}) {
    std::string start = absl::StrCat("<", name);
    for (const auto& [key, value] : attributes)
      absl::StrAppend(&start, " ", key, "=\"", Escape(value), "\"");
    return Verbatim(absl::StrCat(start, ">", content.markup_, "</", name, ">"));
  }

  Html& operator+=(const Html& other) {
    markup_ += other.markup_;
    return *this;
  }
  friend Html operator+(Html left, const Html& right) { return std::move(left += right); }

  const std::string& markup() const { return markup_; }

 private:
  static std::string Escape(std::string_view text) {
    return absl::StrReplaceAll(Printable(text),
                               {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
  }

  std::string markup_;
};

}  // namespace quern::cli
