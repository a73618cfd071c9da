#pragma once

#include <string>

#include "server/api/access.h"
#include "server/api/endpoint.h"
#include "server/api/grpc/grpc_server.h"
#include "server/api/metrics.h"
#include "server/engine/system/log.h"
#include "server/models/model_registry.h"
#include "server/tracing/trace_settings.h"

namespace quern {

struct Flags {
  // From the command line and the QUERN_* variables. Exits after --help or a mistake.
  static Flags Parse(int argc, char** argv);

  api::Endpoint http{.port = 8000}, grpc{.port = 8001}, metrics{.port = 8002};
  bool allow_http = true, allow_grpc = true, allow_metrics = true;
  api::Metrics::Hardware hardware_metrics;
  api::GrpcServer::Connections connections;
  api::Access::Settings access;
  bool strict_readiness = true;
  bool exit_on_error = false;
  bool allow_client_shm = false;
  int64_t max_request_bytes = INT32_MAX;
  absl::Duration drain_time = absl::Seconds(30);
  LogSettings log;
  TraceConfig tracing;
  std::filesystem::path cache_file;
  Engine::Settings engine;
  ModelRegistry::Settings models;
  // Those of Triton's flags that were given, and mean nothing here.
  std::vector<std::string> ignored;
};

}  // namespace quern
