#include "client/cli/credentials.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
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
  }
  if (files.certificate.empty() != files.key.empty())
    return Mistake("--client-cert and --client-key go together");
  return files;
}

}  // namespace quern::cli
