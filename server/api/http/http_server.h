#pragma once

#include <atomic>
#include <memory>

#include "server/api/http/listener.h"

namespace quern::api {

struct Core;
class DirectSender;

// Serves the REST routes. Destruction waits for the requests under way.
class HttpServer {
 public:
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Endpoint& endpoint, Core& core);
  ~HttpServer();

  int port() const { return listener_->port(); }
  // Takes no more requests, and returns at once. Those under way are cancelled at the deadline.
  void Stop(absl::Time deadline);

 private:
  explicit HttpServer(Core& core);
  void AddHandlers(httplib::Server& server, bool on_unix_socket);

  Core& core_;
  std::atomic<int64_t> deadline_micros_ = INT64_MAX;
  const std::unique_ptr<DirectSender> sender_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace quern::api
