#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/api/endpoint.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace quern::api {

struct Core;

// Serves inference, Quern's own calls, health and reflection.
class GrpcServer {
 public:
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const Endpoint& endpoint, Core& core);
  ~GrpcServer();

  int port() const { return port_; }
  // Brings the health service up to date with the core. Any thread may call it.
  void ReportReadiness();
  // Takes no more calls, and returns once those under way have ended. They are cancelled at the
  // deadline.
  void Drain(absl::Time deadline);

 private:
  explicit GrpcServer(Core& core);

  Core& core_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
  bool drained_ = false;
};

}  // namespace quern::api
