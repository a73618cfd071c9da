#include "client/cli/literal.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/console.h"
#include "client/cli/conversion.h"

namespace quern::cli {
namespace {

template <typename T>
client::Tensor ScalarOf(const char* datatype, T value) {
  return {.datatype = datatype, .data = {reinterpret_cast<const char*>(&value), sizeof(T)}};
}

// In a type that holds it as it was meant, or nothing if there is none.
std::optional<client::Tensor> ParseScalar(std::string_view item, bool as_float) {
  const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(item));
  if (word == "true" || word == "false") return ScalarOf("BOOL", word == "true");
  if (int64_t value = 0; !as_float && absl::SimpleAtoi(word, &value))
    return ScalarOf("INT64", value);
  if (uint64_t value = 0; !as_float && absl::SimpleAtoi(word, &value))
    return ScalarOf("UINT64", value);
  double value = 0;
  if (!absl::SimpleAtod(word, &value)) return std::nullopt;
  // Parsing turns 1e999 into infinity, and may round a whole number from 2^53 on.
  const bool changed =
      as_float ? std::isinf(value) && !absl::StrContains(word, "inf") : std::abs(value) >= 0x1p53;
  return changed ? std::nullopt : std::optional(ScalarOf("FP64", value));
}

absl::StatusOr<std::vector<int64_t>> FitShape(std::span<const int64_t> declared, int64_t count) {
  std::vector<int64_t> shape(declared.begin(), declared.end());
  int64_t fixed = 1, *last_open = nullptr;
  for (int64_t& extent : shape) {
    if (extent < 0) *(last_open = &extent) = 1;
    if (__builtin_mul_overflow(fixed, extent, &fixed)) return Mistake("its shape is too large");
  }
  const bool stretches = last_open != nullptr && fixed > 0;
  if (stretches ? count % fixed != 0 : count != fixed) {
    return Mistake("its shape [", absl::StrJoin(declared, ","), "] needs ",
                   stretches ? "a multiple of " : "", fixed, fixed == 1 ? " value" : " values",
                   ", got ", count);
  }
  if (stretches) *last_open = count / fixed;
  return shape;
}

}  // namespace

bool LooksLikeLiteral(std::string_view text) {
  const std::vector<std::string_view> items = absl::StrSplit(text, ',');
  return std::ranges::all_of(items, [](std::string_view item) {
    double unused = 0;
    return absl::SimpleAtod(item, &unused) || ParseScalar(item, /*as_float=*/false).has_value();
  });
}

absl::StatusOr<client::Tensor> ParseLiteral(std::string_view text, std::string_view datatype,
                                            std::span<const int64_t> shape) {
  const bool as_float = datatype.starts_with("FP") || datatype == "BF16";
  const std::vector<std::string_view> items = absl::StrSplit(text, ',');
  client::Tensor tensor{.datatype = std::string(datatype)};
  for (std::string_view item : items) {
    const std::optional<client::Tensor> scalar = ParseScalar(item, as_float);
    const absl::StatusOr<client::Tensor> element =
        scalar ? ConvertTensor(*scalar, datatype) : absl::InvalidArgumentError("");
    if (!element.ok()) return Mistake("expected a value of type ", datatype, ", got '", item, "'");
    tensor.data += element->data;
  }
  ABSL_ASSIGN_OR_RETURN(tensor.shape, FitShape(shape, std::ssize(items)));
  return tensor;
}

}  // namespace quern::cli
