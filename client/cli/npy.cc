#include "client/cli/npy.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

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

// An element is one unit, unless it is a string. NumPy pads those with zeros to one length.
struct Dtype {
  std::string_view datatype;
  size_t unit_bytes, units = 1;
};

// Such as '<f4', quotes included.
absl::StatusOr<Dtype> ParseDtype(std::string_view description) {
  const std::string_view kind =
      description.size() >= 5 ? description.substr(2, description.find(description[0], 2) - 2) : "";
  for (const auto& [known, datatype] : kTypes) {
    if (kind == known) return Dtype{datatype, static_cast<size_t>(known[1] - '0')};
  }
  if (uint32_t units = 0; (kind.starts_with('S') || kind.starts_with('U')) &&
                          absl::SimpleAtoi(kind.substr(1), &units) && units > 0)
    return Dtype{"BYTES", kind[0] == 'U' ? sizeof(char32_t) : 1, units};
  return Mistake("expected an array of numbers or strings, got dtype ", description,
                 absl::StrContains(description, "|O") ? ", which is pickled Python objects" : "");
}

absl::StatusOr<client::Tensor> FromPaddedStrings(const client::Tensor& padded, const Dtype& type) {
  const auto unpadded = [](const auto& text) {
    return text.substr(0, text.find_last_not_of(std::decay_t<decltype(text[0])>()) + 1);
  };
  const auto is_character = [](char32_t code) {
    return code < 0xD800 || (code > 0xDFFF && code <= 0x10FFFF);
  };
  std::vector<std::string> strings;
  for (size_t first = 0; first < padded.data.size() / type.unit_bytes; first += type.units) {
    if (type.unit_bytes == 1) {
      strings.push_back(unpadded(padded.data.substr(first, type.units)));
      continue;
    }
    const std::u32string_view text(&padded.values<char32_t>()[first], type.units);
    if (!std::ranges::all_of(text, is_character))
      return Mistake("one of its strings is not Unicode");
    // A path is the standard library's one way from UTF-32 to UTF-8.
    strings.push_back(std::filesystem::path(unpadded(text)).native());
  }
  return client::Tensor::FromStrings("", padded.shape, strings);
}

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
  description = description.substr(0, description.find(','));
  ABSL_ASSIGN_OR_RETURN(const Dtype type, ParseDtype(description));
  client::Tensor tensor{.datatype = std::string(type.datatype)};
  ABSL_ASSIGN_OR_RETURN(tensor.shape, ParseShape(shape));
  const size_t element_bytes = type.unit_bytes * type.units;
  size_t bytes = element_bytes;
  for (int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return Mistake("its shape is too large");
  }
  if (content.size() != bytes)
    return Mistake("expected ", bytes, " bytes of data, got ", content.size());
  tensor.data = fortran_order.starts_with("True") ? ToRowMajor(content, tensor.shape, element_bytes)
                                                  : std::string(content);
  for (size_t i = 0; description[1] == '>' && i < bytes; i += type.unit_bytes) {
    std::reverse(&tensor.data[i], &tensor.data[i] + type.unit_bytes);
  }
  return type.datatype == "BYTES" ? FromPaddedStrings(tensor, type) : tensor;
}

absl::StatusOr<std::string> FormatNpy(const client::Tensor& tensor) {
  std::string dtype, padded;
  if (tensor.datatype == "BYTES") {
    const std::vector<std::string_view> strings = tensor.strings();
    size_t longest = 1;
    for (const std::string_view text : strings) longest = std::max(longest, text.size());
    for (const std::string_view text : strings)
      padded.append(text).append(longest - text.size(), 0);
    dtype = absl::StrCat("|S", longest);
  } else {
    const auto* type =
        std::ranges::find(kTypes, tensor.datatype, [](const auto& entry) { return entry.second; });
    if (type == std::end(kTypes)) return Mistake("NumPy has no type for ", tensor.datatype);
    dtype = absl::StrCat("<", type->first);
  }
  std::string header =
      absl::StrCat("{'descr': '", dtype, "', 'fortran_order': False, 'shape': (",
                   absl::StrJoin(tensor.shape, ", "), tensor.shape.size() == 1 ? "," : "", "), }");
  // The data starts on a multiple of 64.
  header.append(63 - (kMagic.size() + 4 + header.size()) % 64, ' ').push_back('\n');
  const char prefix[] = {1, 0, static_cast<char>(header.size()),
                         static_cast<char>(header.size() >> 8)};
  return absl::StrCat(kMagic, std::string_view(prefix, sizeof(prefix)), header,
                      padded.empty() ? tensor.data : padded);
}

}  // namespace quern::cli
