#include "client/cli/tensor_text.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace quern::cli {
namespace {

template <typename T, typename Decode = std::identity>
std::string FirstElements(const client::Tensor& tensor, Decode decode = {}) {
  constexpr size_t kShown = 8;
  const std::span<const T> values = tensor.values<T>();
  std::string text;
  for (T value : values.first(std::min(kShown, values.size())))
    absl::StrAppend(&text, " ", +decode(value));
  return values.size() > kShown ? text + " ..." : text;
}

std::string Elements(const client::Tensor& tensor) {
  const std::string& type = tensor.datatype;
  if (type == "FP32") return FirstElements<float>(tensor);
  if (type == "FP64") return FirstElements<double>(tensor);
  if (type == "INT8") return FirstElements<int8_t>(tensor);
  if (type == "INT16") return FirstElements<int16_t>(tensor);
  if (type == "INT32") return FirstElements<int32_t>(tensor);
  if (type == "INT64") return FirstElements<int64_t>(tensor);
  if (type == "UINT16") return FirstElements<uint16_t>(tensor);
  if (type == "UINT32") return FirstElements<uint32_t>(tensor);
  if (type == "UINT64") return FirstElements<uint64_t>(tensor);
  if (type == "FP16") {
    return FirstElements<uint16_t>(
        tensor, [](uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); });
  }
  if (type == "BF16") {
    return FirstElements<uint16_t>(
        tensor, [](uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); });
  }
  return FirstElements<uint8_t>(tensor);
}

}  // namespace

std::string Summarize(const client::Tensor& tensor) {
  return absl::StrCat(tensor.name, " ", tensor.datatype, "[", absl::StrJoin(tensor.shape, ","),
                      "]:", Elements(tensor));
}

}  // namespace quern::cli
