#include "graph/ir/attributes.h"

#include <charconv>

#include "absl/strings/str_join.h"

namespace quern {
namespace {

struct ValueFormatter {
  std::string operator()(const Dims& ints) const { return absl::StrJoin(ints, ","); }
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(const Floats& floats) const {
    return absl::StrJoin(floats, ",", [](std::string* out, double value) {
      char digits[32];
      out->append(digits, std::to_chars(digits, std::end(digits), value).ptr);
    });
  }
};

}  // namespace

std::string Attributes::ToString() const {
  std::vector<std::string> parts;
  for (const auto& [name, value] : *this) {
    const std::string text = std::visit(ValueFormatter(), value);
    if (!text.empty()) parts.push_back(absl::StrCat(name, "=", text));
  }
  return absl::StrJoin(parts, " ");
}

}  // namespace quern
