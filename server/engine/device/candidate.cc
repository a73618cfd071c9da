#include "server/engine/device/candidate.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "graph/ir/errors.h"

namespace quern {
namespace {

// In the order of their bits.
constexpr std::string_view kAttributeNames[] = {
    "REPRODUCIBLE",      "NAIVE",     "USABLE_DEPENDS_ON_SHAPE", "ACCURACY_DEPENDS_ON_BATCH",
    "REDUCED_PRECISION", "CAPTURABLE"};
static_assert(QUERN_ALGORITHM_CAPTURABLE == 1 << (std::size(kAttributeNames) - 1));

}  // namespace

std::string_view CategoryName(QuernCategory category) {
  static constexpr std::string_view kNames[] = {"OTHER",  "NAIVE",    "DIRECT",
                                                "IM2COL", "WINOGRAD", "MATMUL"};
  static_assert(QUERN_CATEGORY_MATMUL == std::size(kNames) - 1);
  return kNames[category > 0 && category < std::ssize(kNames) ? category : 0];
}

std::vector<std::string_view> AttributeNames(uint32_t attributes) {
  std::vector<std::string_view> names;
  for (size_t bit = 0; bit < std::size(kAttributeNames); ++bit) {
    if ((attributes >> bit & 1) != 0) names.push_back(kAttributeNames[bit]);
  }
  return names;
}

absl::StatusOr<uint32_t> ParseAttributes(std::string_view names) {
  uint32_t attributes = 0;
  for (std::string_view name : absl::StrSplit(names, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    const auto* found = std::ranges::find(kAttributeNames, absl::AsciiStrToUpper(name));
    if (found == std::end(kAttributeNames)) {
      return InvalidArgument("expected some of ", absl::StrJoin(kAttributeNames, ", "), ", got '",
                             name, "'");
    }
    attributes |= 1U << (found - kAttributeNames);
  }
  return attributes;
}

}  // namespace quern
