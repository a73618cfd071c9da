// The names that a file gives to open axes. A name is a symbol, or a formula of symbols and numbers
// with +, -, * and /, such as "past_length + 1".
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace quern {

using AxisExtents = std::map<std::string, int64_t, std::less<>>;

// Those of a formula, or else the name itself.
std::vector<std::string> SymbolsIn(std::string_view name);

// Empty if a symbol in it has no extent, or if the result is no extent.
std::optional<int64_t> EvaluateAxis(std::string_view name, const AxisExtents& extents);

}  // namespace quern
