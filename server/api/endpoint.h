#pragma once

#include <filesystem>
#include <string>

#include "absl/status/status.h"

namespace quern::api {

// Where one transport listens.
struct Endpoint {
  // PEM files. Without a certificate there is no TLS, and with a CA every client needs one of its
  // certificates.
  struct Tls {
    std::filesystem::path certificate, key, client_ca;
  };

  // "host:port".
  std::string Address() const;
  absl::Status CannotListen(std::string_view transport) const;
  // Removes the socket's file if a dead daemon left it. Fails if it is in use, or no socket.
  absl::Status ClearSocket() const;

  std::string host;
  // 0 takes any that is free.
  int port = 0;
  // A Unix socket besides, which has no TLS. May be empty.
  std::string socket;
  Tls tls;
};

}  // namespace quern::api
