// What the commands share for files, tables and errors.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace google::protobuf {
class Message;
}

namespace quern::cli {

template <typename... Parts>
absl::Status Mistake(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::StatusOr<std::string> ReadFile(const std::string& path);
// Editors on Windows start UTF-8 with one.
std::string_view WithoutByteOrderMark(std::string_view text);
absl::Status WriteFile(const std::string& path, std::string_view content);

// With control characters escaped, so that a name cannot steer the terminal.
std::string Printable(std::string_view text);
void PrintLine(std::string_view text);
// With snake_case keys, and 64-bit integers as numbers.
absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message);
absl::Status PrintJson(const google::protobuf::Message& message);

std::string FormatBytes(uint64_t bytes);
std::string FormatSeconds(double seconds);

using Row = std::vector<std::string>;
// The first row is the heading. One that starts with '>' aligns its column to the right.
void PrintTable(std::vector<Row> rows, std::string_view indent = "");

// One line on standard error that rewrites itself, if that is a terminal.
class ProgressLine {
 public:
  ~ProgressLine();
  void Show(std::string_view activity, uint32_t done, uint32_t total);

 private:
  bool shown_ = false;
};

}  // namespace quern::cli
