#include "server/api/endpoint.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>

#include "graph/ir/errors.h"
#include "server/engine/system/files.h"

namespace quern::api {

std::string Endpoint::Address() const {
  const bool bare_ipv6 = host.find(':') != std::string::npos && !host.starts_with('[');
  return bare_ipv6 ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

absl::Status Endpoint::CannotListen(std::string_view transport) const {
  return absl::UnavailableError(
      absl::StrCat("cannot serve ", transport, " on ", Address(),
                   ": the port is in use, or the host is not this one",
                   socket.empty() ? "" : ", or nothing can be created at " + socket));
}

absl::Status Endpoint::ClearSocket() const {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (socket.size() >= sizeof(address.sun_path))
    return InvalidArgument("expected a socket's path below ", sizeof(address.sun_path),
                           " bytes, got ", socket);
  std::error_code absent;
  if (!std::filesystem::exists(socket, absent)) return absl::OkStatus();
  socket.copy(address.sun_path, socket.size());
  const File probe(::socket(AF_UNIX, SOCK_STREAM, 0), socket);
  const bool dead =
      std::filesystem::is_socket(socket, absent) &&
      connect(probe.descriptor(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0 &&
      errno == ECONNREFUSED;
  return dead ? RemoveFile(socket)
              : absl::UnavailableError(absl::StrCat("cannot serve on ", socket, ": it is in use"));
}

}  // namespace quern::api
