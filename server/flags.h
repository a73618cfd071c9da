#pragma once

#include <string>

#include "server/engine/engine.h"
#include "server/engine/tuning/policy.h"

namespace quern {

struct Flags {
  // From the command line and the QUERN_* variables. Exits after --help or a mistake.
  static Flags Parse(int argc, char** argv);

  std::string host = "127.0.0.1";
  int grpc_port = 8001;
  int metrics_port = 8002;
  std::string log_level = "info";
  Engine::Settings engine;
  Options model_options;
};

}  // namespace quern
