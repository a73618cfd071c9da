#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace quern::api {

// Who may make a call.
enum class Role { kAnyone, kUser, kAdministrator };

// How a call reached the daemon. The peer's address says nothing, since a proxy makes every peer
// local.
struct Arrival {
  // Proxies add these headers. Their names are in lower case, as gRPC has them.
  static constexpr const char* kProxyHeaders[] = {
      "forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"};

  bool on_unix_socket = false;
  bool has_proxy_header = false;
  // HTTP's Host, or gRPC's authority.
  std::string_view authority;
};

// The one rule for every transport.
class Access {
 public:
  struct Settings {
    // Either may be empty.
    std::filesystem::path inference_token_file, admin_token_file;
    bool open_administration = false;
    std::vector<std::string> allowed_hosts;
  };
  // The hosts are the addresses that HTTP and gRPC listen on.
  static absl::StatusOr<Access> Create(const Settings& settings, std::string_view http_host,
                                       std::string_view grpc_host);

  // Takes the value of the Authorization header.
  absl::Status Check(Role role, std::string_view authorization, const Arrival& arrival) const;
  // A web page can give its own name a loopback address, but then it sends that name as the Host.
  absl::Status CheckHost(std::string_view host_header) const;

 private:
  Access() = default;

  Settings settings_;
  std::string inference_token_, admin_token_;
  bool http_on_loopback_ = false, both_on_loopback_ = false;
};

}  // namespace quern::api
