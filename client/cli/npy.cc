#include "client/cli/npy.h"

#include <algorithm>
#include <cstring>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cli/console.h"

namespace quern::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// NumPy's kind and size, and the protocol's name.
constexpr std::pair<std::string_view, std::string_view> kTypes[] = {
    {"f4", "FP32"},   {"f8", "FP64"},   {"f2", "FP16"},   {"i1", "INT8"},
    {"i2", "INT16"},  {"i4", "INT32"},  {"i8", "INT64"},  {"u1", "UINT8"},
    {"u2", "UINT16"}, {"u4", "UINT32"}, {"u8", "UINT64"}, {"b1", "BOOL"},
};

absl::StatusOr<std::string_view> ConsumeHeader(std::string_view& content) {
  if (!absl::ConsumePrefix(&content, kMagic) || content.size() < 6)
    return Mistake("it is no .npy file");
  const int version = static_cast<uint8_t>(content[0]);
  if (version < 1 || version > 3) return Mistake("expected .npy version 1 to 3, got ", version);
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &content[2], length_bytes);
  content.remove_prefix(2 + length_bytes);
  if (length > content.size()) return Mistake("its header is truncated");
  const std::string_view header = content.substr(0, length);
  content.remove_prefix(length);
  return header;
}

// The header is a Python dict. Returns the text from a key's value on.
absl::StatusOr<std::string_view> ValueOf(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) return Mistake("its header lacks '", key, "'");
  return absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

absl::StatusOr<std::vector<int64_t>> ParseShape(std::string_view text) {
  text = text.substr(0, text.find(')'));
  std::vector<int64_t> shape;
  // Python 2 wrote long integers with an L.
  for (std::string_view extent : absl::StrSplit(text, absl::ByAnyChar("(, L"), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(extent, &shape.emplace_back()) || shape.back() < 0) {
      return Mistake("its shape ", text, ") is not a list of extents");
    }
  }
  return shape;
}

std::string ToRowMajor(std::string_view column_major, const std::vector<int64_t>& shape,
                       size_t element_bytes) {
  std::string result(column_major.size(), 0);
  for (size_t source = 0; source < column_major.size() / element_bytes; ++source) {
    size_t target = 0, rest = source;
    for (int64_t extent : shape) {
      target = target * extent + rest % extent;
      rest /= extent;
    }
    std::memcpy(&result[target * element_bytes], &column_major[source * element_bytes],
                element_bytes);
  }
  return result;
}

}  // namespace

bool LooksLikeNpy(std::string_view content) { return content.starts_with(kMagic); }

absl::StatusOr<client::Tensor> ParseNpy(std::string_view content) {
  ABSL_ASSIGN_OR_RETURN(const std::string_view header, ConsumeHeader(content));
  ABSL_ASSIGN_OR_RETURN(std::string_view description, ValueOf(header, "descr"));
  ABSL_ASSIGN_OR_RETURN(const std::string_view fortran_order, ValueOf(header, "fortran_order"));
  ABSL_ASSIGN_OR_RETURN(const std::string_view shape, ValueOf(header, "shape"));
  // Such as '<f4', quotes included.
  description = description.substr(0, description.find(','));
  const auto* type = std::ranges::find_if(kTypes, [&](const auto& entry) {
    return description.size() >= 5 && description.substr(2, 2) == entry.first &&
           description[4] == description[0];
  });
  if (type == std::end(kTypes)) {
    return Mistake("expected an array of numbers, got dtype ", description,
                   absl::StrContains(description, "|O") ? ", which is pickled Python objects" : "");
  }

  client::Tensor tensor{.datatype = std::string(type->second)};
  ABSL_ASSIGN_OR_RETURN(tensor.shape, ParseShape(shape));
  const size_t element_bytes = type->first[1] - '0';
  size_t bytes = element_bytes;
  for (int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return Mistake("its shape is too large");
  }
  if (content.size() != bytes)
    return Mistake("expected ", bytes, " bytes of data, got ", content.size());
  tensor.data = fortran_order.starts_with("True") ? ToRowMajor(content, tensor.shape, element_bytes)
                                                  : std::string(content);
  for (size_t i = 0; description[1] == '>' && i < bytes; i += element_bytes) {
    std::reverse(&tensor.data[i], &tensor.data[i] + element_bytes);
  }
  return tensor;
}

absl::StatusOr<std::string> FormatNpy(const client::Tensor& tensor) {
  const auto* type =
      std::ranges::find(kTypes, tensor.datatype, [](const auto& entry) { return entry.second; });
  if (type == std::end(kTypes)) return Mistake("NumPy has no type for ", tensor.datatype);
  std::string header =
      absl::StrCat("{'descr': '<", type->first, "', 'fortran_order': False, 'shape': (",
                   absl::StrJoin(tensor.shape, ", "), tensor.shape.size() == 1 ? "," : "", "), }");
  // The data starts on a multiple of 64.
  header.append(63 - (kMagic.size() + 4 + header.size()) % 64, ' ').push_back('\n');
  const char prefix[] = {1, 0, static_cast<char>(header.size()),
                         static_cast<char>(header.size() >> 8)};
  return absl::StrCat(kMagic, std::string_view(prefix, sizeof(prefix)), header, tensor.data);
}

}  // namespace quern::cli
