#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace quern {
class Engine;
class ModelRegistry;
}  // namespace quern

namespace quern::api {

// Serves inference, Quern's own calls, health and reflection until it is destroyed. Calls under way
// then get some seconds to finish.
class GrpcServer {
 public:
  // `address` is "host:port". Port 0 takes any that is free.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const std::string& address,
                                                           ModelRegistry& models);
  ~GrpcServer();

  int port() const { return port_; }

 private:
  GrpcServer() = default;

  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::Server> server_;
  Engine* engine_ = nullptr;
  int port_ = 0;
};

}  // namespace quern::api
