#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/api/endpoint.h"

namespace httplib {
class Server;
}

namespace quern::api {

// The sockets and threads of one HTTP service. Each connection has a thread, so that one which is
// idle or slow holds up no other. Destruction waits for the requests under way.
class Listener {
 public:
  // How long a client may be silent, between requests or within one, or leave a reply unread.
  static constexpr absl::Duration kPatience = absl::Seconds(75);

  // Gives a server its handlers. There is one server for the port, and one for any Unix socket.
  using Setup = absl::FunctionRef<void(httplib::Server&, bool on_unix_socket)>;
  // `service` names it in errors.
  static absl::StatusOr<std::unique_ptr<Listener>> Start(const Endpoint& endpoint,
                                                         std::string_view service, Setup setup);
  ~Listener();

  int port() const { return bound_.port; }
  // Takes no more connections, and returns at once. From then on, each reply tells its client to
  // close. Destruction cuts off the clients that are still connected at the deadline.
  void Stop(absl::Time deadline);

 private:
  Listener() = default;
  httplib::Server& Add(std::unique_ptr<httplib::Server> server, bool on_unix_socket, Setup setup);

  Endpoint bound_;
  std::atomic<bool> is_stopping_ = false;
  absl::Time deadline_ = absl::InfiniteFuture();
  std::vector<std::unique_ptr<httplib::Server>> servers_;
  // Each ends with the last connection of its server.
  std::vector<std::future<bool>> runs_;
};

}  // namespace quern::api
