#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/api/endpoint.h"

namespace httplib {
class Server;
}

namespace quern::api {

struct Core;

// Serves the REST routes, with a thread for each connection. Destruction waits for their requests.
class HttpServer {
 public:
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Endpoint& endpoint, Core& core);
  ~HttpServer();

  int port() const { return port_; }
  // Takes no more requests, and returns at once. Those under way are cancelled at the deadline.
  void Stop(absl::Time deadline);

 private:
  explicit HttpServer(Core& core);
  httplib::Server& Add(std::unique_ptr<httplib::Server> server, bool on_unix_socket);

  Core& core_;
  int port_ = 0;
  std::string socket_;
  std::atomic<int64_t> deadline_micros_ = INT64_MAX;
  std::vector<std::unique_ptr<httplib::Server>> servers_;
  std::vector<std::jthread> listeners_;
};

}  // namespace quern::api
