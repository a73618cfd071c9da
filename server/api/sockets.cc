#include "server/api/sockets.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "absl/time/clock.h"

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

std::vector<int> SocketsOn(const Endpoint& endpoint) {
  std::vector<int> sockets;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", unreadable)) {
    const int socket = std::stoi(entry.path().filename());
    if (IsBoundTo(socket, endpoint)) sockets.push_back(socket);
  }
  return sockets;
}

bool Listens(int socket) {
  int listens = 0;
  socklen_t bytes = sizeof(listens);
  return getsockopt(socket, SOL_SOCKET, SO_ACCEPTCONN, &listens, &bytes) == 0 && listens != 0;
}

bool IsConnected(int socket) {
  sockaddr_storage peer{};
  socklen_t bytes = sizeof(peer);
  return getpeername(socket, reinterpret_cast<sockaddr*>(&peer), &bytes) == 0;
}

}  // namespace

void StopListening(int port, absl::Time deadline) {
  const Endpoint endpoint{.port = port};
  for (int socket : SocketsOn(endpoint)) {
    if (Listens(socket)) shutdown(socket, SHUT_RD);
  }
  while (absl::Now() < deadline && std::ranges::any_of(SocketsOn(endpoint), IsConnected)) {
    absl::SleepFor(absl::Milliseconds(5));
  }
}

void Disconnect(const Endpoint& endpoint) {
  for (int socket : SocketsOn(endpoint)) shutdown(socket, SHUT_RDWR);
}

}  // namespace quern::api
