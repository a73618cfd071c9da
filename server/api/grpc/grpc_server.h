#pragma once

#include <map>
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
class Intake;
class LingeringEngine;

// Serves inference, Quern's own calls, health and reflection.
class GrpcServer {
 public:
  struct Connections {
    // A client that must connect again looks its servers up again, and so finds new replicas. The
    // grace is how long the calls under way may then go on. For both, zero means no limit.
    absl::Duration max_age, grace;
    // By gRPC's names.
    std::map<std::string, int> channel_arguments;
  };
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const Endpoint& endpoint,
                                                           const Connections& connections,
                                                           Core& core);
  ~GrpcServer();

  int port() const { return port_; }
  // Sends the clients away, and returns once their last calls have ended. Those that remain at the
  // deadline are cancelled.
  void Drain(absl::Time deadline);

 private:
  explicit GrpcServer(Core& core);

  const std::unique_ptr<Intake> intake_;
  const std::shared_ptr<LingeringEngine> event_engine_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
  bool drained_ = false;
};

}  // namespace quern::api
