#include "client/cli/tensor_text.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace quern::cli {

Elements Decode(const client::Tensor& tensor, size_t limit) {
  Elements elements;
  const auto take = [&]<typename T>(std::string_view datatype, T, auto& list) {
    if (tensor.datatype != datatype) return;
    const std::span<const T> values = tensor.values<T>();
    list.assign(values.begin(), values.begin() + std::min(limit, values.size()));
  };
  take("FP32", float{}, elements.floats);
  take("FP64", double{}, elements.floats);
  take("FP16", _Float16{}, elements.floats);
  take("UINT64", uint64_t{}, elements.floats);
  take("INT8", int8_t{}, elements.ints);
  take("INT16", int16_t{}, elements.ints);
  take("INT32", int32_t{}, elements.ints);
  take("INT64", int64_t{}, elements.ints);
  take("BOOL", uint8_t{}, elements.ints);
  take("UINT8", uint8_t{}, elements.ints);
  take("UINT16", uint16_t{}, elements.ints);
  take("UINT32", uint32_t{}, elements.ints);
  std::vector<uint32_t> upper_halves;
  take("BF16", uint16_t{}, upper_halves);
  for (uint32_t half : upper_halves) elements.floats.push_back(std::bit_cast<float>(half << 16));
  return elements;
}

std::string Summarize(const client::Tensor& tensor) {
  constexpr size_t kShown = 8;
  const auto [floats, ints] = Decode(tensor, kShown + 1);
  std::vector<std::string> words;
  words.reserve(kShown + 1);
  for (double value : floats) words.push_back(absl::StrCat(value));
  for (int64_t value : ints) words.push_back(absl::StrCat(value));
  if (tensor.datatype == "BYTES") {
    for (const std::vector<std::string_view> strings = tensor.strings();
         const std::string_view text : strings | std::views::take(kShown + 1))
      words.push_back(absl::StrCat("\"", absl::Utf8SafeCEscape(text), "\""));
  }
  if (words.size() > kShown) words.back() = "...";
  return absl::StrCat(tensor.name, " ", tensor.datatype, "[", absl::StrJoin(tensor.shape, ","),
                      "]: ", absl::StrJoin(words, " "));
}

}  // namespace quern::cli
