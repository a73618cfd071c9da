#include "server/api/http/sockets.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <filesystem>

namespace quern::api {
namespace {

bool IsBoundTo(int socket, const Endpoint& endpoint) {
  union {
    sockaddr_storage any;
    // The port has the same place in both families.
    sockaddr_in6 internet;
    sockaddr_un local;
  } address{};
  socklen_t bytes = sizeof(address);
  if (getsockname(socket, reinterpret_cast<sockaddr*>(&address), &bytes) != 0) return false;
  const sa_family_t family = address.any.ss_family;
  if (family == AF_UNIX)
    return !endpoint.socket.empty() && endpoint.socket == address.local.sun_path;
  return (family == AF_INET || family == AF_INET6) &&
         ntohs(address.internet.sin6_port) == endpoint.port;
}

}  // namespace

void Disconnect(const Endpoint& endpoint) {
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", unreadable)) {
    const int socket = std::stoi(entry.path().filename());
    if (IsBoundTo(socket, endpoint)) shutdown(socket, SHUT_RDWR);
  }
}

}  // namespace quern::api
