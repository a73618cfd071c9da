#include "client/cli/console.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "google/protobuf/util/json_util.h"

namespace quern::cli {

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path)) {
    return absl::ErrnoToStatus(file ? EISDIR : errno, absl::StrCat("cannot read ", path));
  }
  std::ostringstream content;
  content << file.rdbuf();
  return std::move(content).str();
}

std::string_view WithoutByteOrderMark(std::string_view text) {
  return absl::StripPrefix(text, "\xEF\xBB\xBF");
}

absl::Status WriteFile(const std::string& path, std::string_view content) {
  if (std::ofstream(path, std::ios::binary) << content << std::flush) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot write ", path));
}

std::string Printable(std::string_view text) {
  std::string printable;
  for (const char& c : text)
    printable += absl::ascii_iscntrl(c) ? absl::CHexEscape({&c, 1}) : std::string(1, c);
  return printable;
}

void PrintLine(std::string_view text) { absl::PrintF("%s\n", Printable(text)); }

absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  ABSL_RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(message, &json, options));
  return json;
}

absl::Status PrintJson(const google::protobuf::Message& message) {
  ABSL_ASSIGN_OR_RETURN(const std::string json, ToJson(message));
  absl::PrintF("%s", json);
  return absl::OkStatus();
}

std::string FormatBytes(uint64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  const int power = std::min(4, std::ilogb(static_cast<double>(bytes)) / 10);
  return absl::StrFormat("%.1f %ciB", std::ldexp(bytes, -10 * power), " KMGT"[power]);
}

std::string FormatSeconds(double seconds) { return absl::StrFormat("%.3f ms", seconds * 1e3); }

void PrintTable(std::vector<Row> rows, std::string_view indent) {
  const auto width_of = [](const std::string& cell) -> size_t {
    return std::ranges::count_if(cell, [](char c) { return (c & 0xC0) != 0x80; });
  };
  std::vector<bool> right_aligned;
  for (std::string& heading : rows[0]) {
    right_aligned.push_back(heading.starts_with('>'));
    heading.erase(0, right_aligned.back() ? 1 : 0);
  }
  std::vector<size_t> widths(right_aligned.size());
  for (Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = Printable(row[i]);
      widths[i] = std::max(widths[i], width_of(row[i]));
    }
  }
  for (const Row& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      absl::StrAppend(&line, right_aligned[i] ? padding + row[i] : row[i] + padding, "  ");
    }
    PrintLine(absl::StripTrailingAsciiWhitespace(line));
  }
}

ProgressLine::~ProgressLine() {
  if (shown_) absl::FPrintF(stderr, "\r\033[K");
}

void ProgressLine::Show(std::string_view activity, uint32_t done, uint32_t total) {
  shown_ = isatty(STDERR_FILENO) != 0;
  if (shown_)
    absl::FPrintF(stderr, "\r\033[K[%d/%d] %s", done + 1, total, Printable(activity.substr(0, 60)));
}

}  // namespace quern::cli
