#include "server/api/access.h"

#include <arpa/inet.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "graph/ir/errors.h"
#include "openssl/crypto.h"
#include "server/engine/system/files.h"
#include "server/engine/system/text.h"

namespace quern::api {
namespace {

bool IsLoopback(std::string_view host) {
  const std::string bare(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  in_addr v4{};
  in6_addr v6{};
  return absl::EqualsIgnoreCase(bare, "localhost") ||
         (inet_pton(AF_INET, bare.c_str(), &v4) == 1 && ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET) ||
         (inet_pton(AF_INET6, bare.c_str(), &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6));
}

std::string_view WithoutPort(std::string_view authority) {
  return authority.substr(0, authority.ends_with(']') ? authority.size() : authority.rfind(':'));
}

// A proxy that adds no header still gives itself away, if it asks for its own name for the daemon.
bool CameThroughProxy(const Arrival& arrival) {
  const std::string_view host = WithoutPort(arrival.authority);
  // A client that dials the unspecified address reaches its own machine.
  const bool names_this_machine =
      host.empty() || IsLoopback(host) || host == "0.0.0.0" || host == "[::]";
  return arrival.has_proxy_header || !(arrival.on_unix_socket || names_this_machine);
}

absl::StatusOr<std::string> ReadToken(const std::filesystem::path& file) {
  if (file.empty()) return std::string();
  ABSL_ASSIGN_OR_RETURN(const std::string content, ReadFile(file));
  ABSL_ASSIGN_OR_RETURN(std::string token, DecodeText(content),
                        _.SetPrepend() << file.string() << ": ");
  absl::StripAsciiWhitespace(&token);
  if (token.empty() || !std::ranges::all_of(token, absl::ascii_isgraph))
    return InvalidArgument(file.string(),
                           ": expected one token of ASCII characters, with no spaces");
  return token;
}

bool Presents(std::string_view authorization, std::string_view token) {
  constexpr std::string_view kScheme = "Bearer ";
  return !token.empty() && absl::StartsWithIgnoreCase(authorization, kScheme) &&
         authorization.size() == kScheme.size() + token.size() &&
         CRYPTO_memcmp(&authorization[kScheme.size()], token.data(), token.size()) == 0;
}

}  // namespace

absl::StatusOr<Access> Access::Create(const Settings& settings, std::string_view http_host,
                                      std::string_view grpc_host) {
  Access access;
  access.settings_ = settings;
  access.http_on_loopback_ = IsLoopback(http_host);
  access.both_on_loopback_ = IsLoopback(http_host) && IsLoopback(grpc_host);
  ABSL_ASSIGN_OR_RETURN(access.inference_token_, ReadToken(settings.inference_token_file));
  ABSL_ASSIGN_OR_RETURN(access.admin_token_, ReadToken(settings.admin_token_file));
  return access;
}

absl::Status Access::Check(Role role, std::string_view authorization,
                           const Arrival& arrival) const {
  if (role == Role::kAnyone || Presents(authorization, admin_token_)) return absl::OkStatus();
  const bool is_user = Presents(authorization, inference_token_);
  if (role == Role::kAdministrator && !admin_token_.empty()) {
    return {is_user ? absl::StatusCode::kPermissionDenied : absl::StatusCode::kUnauthenticated,
            "this call needs the administration token, as 'Authorization: Bearer TOKEN'"};
  }
  if (!is_user && !inference_token_.empty())
    return absl::UnauthenticatedError(
        "this call needs a valid token, as 'Authorization: Bearer TOKEN'");
  if (role == Role::kUser || settings_.open_administration) return absl::OkStatus();
  const bool is_private = both_on_loopback_ || arrival.on_unix_socket;
  if (is_private && !CameThroughProxy(arrival)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat("administration is off ",
                   is_private ? "through a proxy, or under a name other than localhost"
                              : "on an address other than loopback",
                   "; start quernd with --admin-token-file or --open-administration"));
}

absl::Status Access::CheckHost(std::string_view host_header) const {
  const std::string_view host = WithoutPort(host_header);
  const auto names_it = [&](const std::string& allowed) {
    return absl::EqualsIgnoreCase(allowed, host);
  };
  if (!http_on_loopback_ || host.empty() || IsLoopback(host) ||
      std::ranges::any_of(settings_.allowed_hosts, names_it))
    return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      "the host '", host, "' is not loopback; if it is your proxy's, give it to --allowed-host"));
}

}  // namespace quern::api
