#include "server/engine/device/candidate.h"

#include <algorithm>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "graph/ir/errors.h"

namespace quern {
namespace {

// In the order of their bits.
constexpr std::string_view kAttributeNames[] = {"REPRODUCIBLE",
                                                "NAIVE",
                                                "USABLE_DEPENDS_ON_SHAPE",
                                                "ACCURACY_DEPENDS_ON_BATCH",
                                                "REDUCED_PRECISION",
                                                "CAPTURABLE",
                                                "BFLOAT16"};
static_assert(QUERN_ALGORITHM_BFLOAT16 == 1 << (std::size(kAttributeNames) - 1));

// In the order of their numbers. The first stands for any that this host does not know.
constexpr std::string_view kCategoryNames[] = {"OTHER",  "NAIVE",    "DIRECT",
                                               "IM2COL", "WINOGRAD", "MATMUL"};
static_assert(QUERN_CATEGORY_MATMUL == std::size(kCategoryNames) - 1);

QuernCategory KnownCategory(QuernCategory category) {
  return category > 0 && category < std::ssize(kCategoryNames) ? category : 0;
}

// 0 if the name is not among them.
uint32_t BitFor(std::string_view name, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, absl::AsciiStrToUpper(name));
  return found == names.end() ? 0 : 1U << (found - names.begin());
}

absl::StatusOr<Kinds> ParseKindsAmong(std::string_view names,
                                      std::span<const std::string_view> categories) {
  Kinds kinds;
  for (std::string_view name : absl::StrSplit(names, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    if (const uint32_t attribute = BitFor(name, kAttributeNames)) {
      kinds.attributes |= attribute;
    } else if (const uint32_t category = BitFor(name, categories)) {
      kinds.categories |= category;
    } else {
      return InvalidArgument("expected some of the attributes ",
                             absl::StrJoin(kAttributeNames, ", "),
                             categories.empty() ? "" : " or the categories ",
                             absl::StrJoin(categories, ", "), ", got '", name, "'");
    }
  }
  return kinds;
}

}  // namespace

std::string_view CategoryName(QuernCategory category) {
  return kCategoryNames[KnownCategory(category)];
}

std::vector<std::string_view> AttributeNames(uint32_t attributes) {
  std::vector<std::string_view> names;
  for (size_t bit = 0; bit < std::size(kAttributeNames); ++bit) {
    if ((attributes >> bit & 1) != 0) names.push_back(kAttributeNames[bit]);
  }
  return names;
}

bool Kinds::HasCategory(QuernCategory category) const {
  return (categories >> KnownCategory(category) & 1) != 0;
}

absl::StatusOr<uint32_t> ParseAttributes(std::string_view names) {
  ABSL_ASSIGN_OR_RETURN(const Kinds kinds, ParseKindsAmong(names, {}));
  return kinds.attributes;
}

absl::StatusOr<Kinds> ParseKinds(std::string_view names) {
  return ParseKindsAmong(names, kCategoryNames);
}

}  // namespace quern
