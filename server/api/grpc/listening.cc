#include "server/api/grpc/listening.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "absl/time/clock.h"

namespace quern::api {
namespace {

std::vector<int> SocketsOn(int port) {
  std::vector<int> sockets;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", unreadable)) {
    const int socket = std::stoi(entry.path().filename());
    // The port has the same place in both families.
    sockaddr_in6 address{};
    socklen_t address_bytes = sizeof(address);
    if (getsockname(socket, reinterpret_cast<sockaddr*>(&address), &address_bytes) == 0 &&
        (address.sin6_family == AF_INET || address.sin6_family == AF_INET6) &&
        ntohs(address.sin6_port) == port) {
      sockets.push_back(socket);
    }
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
  for (int socket : SocketsOn(port)) {
    if (Listens(socket)) shutdown(socket, SHUT_RD);
  }
  while (absl::Now() < deadline && std::ranges::any_of(SocketsOn(port), IsConnected)) {
    absl::SleepFor(absl::Milliseconds(5));
  }
}

}  // namespace quern::api
