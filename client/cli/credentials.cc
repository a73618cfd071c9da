#include "client/cli/credentials.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "client/cli/console.h"

namespace quern::cli {

absl::StatusOr<client::Credentials> ReadCredentials(client::Credentials files) {
  for (std::string* field : {&files.token, &files.ca, &files.certificate, &files.key}) {
    if (field->empty()) continue;
    const std::string path = *field;
    ABSL_ASSIGN_OR_RETURN(const std::string content, ReadFile(path));
    *field = absl::StripAsciiWhitespace(WithoutByteOrderMark(content));
    if (field->empty()) return Mistake(path, " is empty");
    if (field == &files.token && !std::ranges::all_of(*field, absl::ascii_isgraph))
      return Mistake(path, ": expected one token of ASCII characters, with no spaces");
    if (field == &files.token) continue;
    // gRPC would say only that it has no address to connect to.
    absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, field);
    const bool is_key = field == &files.key;
    if (!absl::StrContains(*field, is_key ? "PRIVATE KEY-----" : "CERTIFICATE-----") ||
        (is_key && absl::StrContains(*field, "ENCRYPTED"))) {
      return Mistake(path, ": expected ", is_key ? "an unencrypted key" : "a certificate",
                     " in PEM, saved as UTF-8");
    }
  }
  if (files.certificate.empty() != files.key.empty())
    return Mistake("--client-cert and --client-key go together");
  return files;
}

}  // namespace quern::cli
