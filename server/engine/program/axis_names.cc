#include "server/engine/program/axis_names.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "graph/ir/tensor_type.h"

namespace quern {
namespace {

struct Term {
  // The operator before it, which for the first is '+'.
  char sign;
  std::string_view text;
};

// Empty if the name is no formula.
std::vector<Term> TermsOf(std::string_view name) {
  std::vector<Term> terms;
  for (char sign = '+'; sign != 0;) {
    const size_t end = std::min(name.find_first_of("+-*/"), name.size());
    terms.push_back({sign, absl::StripAsciiWhitespace(name.substr(0, end))});
    const auto is_in_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
    if (terms.back().text.empty() || !std::ranges::all_of(terms.back().text, is_in_word)) return {};
    sign = end < name.size() ? name[end] : '\0';
    // Exporters write Python's division of integers too.
    name.remove_prefix(name.substr(end).starts_with("//") ? end + 2
                                                          : std::min(end + 1, name.size()));
  }
  return terms;
}

}  // namespace

std::vector<std::string> SymbolsIn(std::string_view name) {
  std::vector<std::string> symbols;
  for (const Term& term : TermsOf(name)) {
    if (!absl::ascii_isdigit(term.text[0])) symbols.emplace_back(term.text);
  }
  if (symbols.empty() && !name.empty()) symbols.emplace_back(name);
  return symbols;
}

std::optional<int64_t> EvaluateAxis(std::string_view name, const AxisExtents& extents) {
  if (const auto whole = extents.find(name); whole != extents.end()) return whole->second;
  const std::vector<Term> terms = TermsOf(name);
  // Doubles cannot overflow, and are exact for anything near an extent.
  double sum = 0, product = 0;
  for (const auto& [sign, text] : terms) {
    const auto symbol = extents.find(text);
    int64_t number = symbol == extents.end() ? 0 : symbol->second;
    if (symbol == extents.end() && !absl::SimpleAtoi(text, &number)) return std::nullopt;
    const auto value = static_cast<double>(number);
    if (sign == '*' || sign == '/') {
      product = sign == '*' ? product * value : std::trunc(product / value);
    } else {
      sum += std::exchange(product, sign == '+' ? value : -value);
    }
  }
  sum += product;
  const bool is_extent = !terms.empty() && sum >= 0 && sum <= static_cast<double>(kMaxExtent);
  return is_extent ? std::optional(static_cast<int64_t>(sum)) : std::nullopt;
}

}  // namespace quern
