#pragma once

#include <string>

#include "server/api/access.h"
#include "server/api/endpoint.h"
#include "server/api/grpc/grpc_server.h"
#include "server/models/model_registry.h"

namespace quern {

struct Flags {
  // From the command line and the QUERN_* variables. Exits after --help or a mistake.
  static Flags Parse(int argc, char** argv);

  api::Endpoint http{.host = "127.0.0.1", .port = 8000}, grpc{.port = 8001}, metrics{.port = 8002};
  api::GrpcServer::ConnectionAge connection_age;
  api::Access::Settings access;
  bool strict_readiness = true;
  bool allow_client_shm = false;
  int64_t max_request_bytes = INT32_MAX;
  absl::Duration drain_time = absl::Seconds(30);
  std::string log_level = "info", log_format = "text";
  std::filesystem::path cache_file;
  Engine::Settings engine;
  ModelRegistry::Settings models;
};

}  // namespace quern
