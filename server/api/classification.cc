#include "server/api/classification.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "graph/ir/packed_strings.h"
#include "server/api/elements.h"

namespace quern::api {

absl::StatusOr<Classes> Classes::Top(int64_t count, const TensorType& type, std::string_view data,
                                     bool has_batch_axis, std::span<const std::string> labels) {
  constexpr int64_t kMaxClasses = 4 << 20, kMaxBytes = 256 << 20;
  const auto too_many = [] {
    return absl::ResourceExhaustedError("a reply holds 4,194,304 classes, in 256 MiB");
  };
  if (type.data_type == DataType::kString)
    return InvalidArgument("classification needs numbers, got strings");
  has_batch_axis &= type.rank() > 0;
  const int64_t samples = has_batch_axis ? type.shape[0] : 1;
  const int64_t width = ElementCount(std::span(type.shape).subspan(has_batch_axis ? 1 : 0));
  count = std::min(count, width);
  if (std::max<int64_t>(samples, 1) * count > kMaxClasses) return too_many();
  Classes classes{has_batch_axis ? Dims{samples, count} : Dims{count}};
  Dims best(count);
  for (int64_t first = 0; first < type.elements(); first += width) {
    // NaN comes last, and of equals the lower index comes first.
    const auto rank = [&](int64_t index) {
      const Element score = ElementAt(type.data_type, data, first + index);
      const bool is_nan =
          std::holds_alternative<double>(score) && std::isnan(std::get<double>(score));
      return std::pair(is_nan ? Element(false) : score, -index);
    };
    std::ranges::partial_sort_copy(std::views::iota(int64_t{0}, width), best, std::greater(), rank,
                                   rank);
    for (int64_t index : best) {
      std::string text = std::visit([](auto score) { return std::to_string(score); },
                                    ElementAt(type.data_type, data, first + index));
      absl::StrAppend(&text, ":", index);
      if (index < std::ssize(labels) && !labels[index].empty())
        absl::StrAppend(&text, ":", labels[index]);
      AppendPacked(text, classes.data);
      if (std::ssize(classes.data) > kMaxBytes) return too_many();
    }
  }
  return classes;
}

}  // namespace quern::api
