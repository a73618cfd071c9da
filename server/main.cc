#include <csignal>
#include <cstring>

#include "server/api/grpc_server.h"
#include "server/api/metrics_server.h"
#include "server/engine/system/log.h"
#include "server/flags.h"
#include "server/models/model_registry.h"

namespace quern {
namespace {

std::string Address(const std::string& host, int port) {
  const bool bare_ipv6 = host.find(':') != std::string::npos && !host.starts_with('[');
  return bare_ipv6 ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

// Returns once the last call has finished.
absl::Status ServeUntilSignalled(const Flags& flags, ModelRegistry& models,
                                 const sigset_t& stop_signals) {
  ABSL_ASSIGN_OR_RETURN(const auto metrics,
                        api::MetricsServer::Start(Address(flags.host, flags.metrics_port), models));
  ABSL_ASSIGN_OR_RETURN(const auto grpc,
                        api::GrpcServer::Start(Address(flags.host, flags.grpc_port), models));
  LogInfo(absl::StrCat("serving gRPC on ", Address(flags.host, grpc->port()), " and metrics on ",
                       Address(flags.host, metrics->port()), " with ",
                       models.engine().cpu().threads(), " threads"));

  int received = 0;
  sigwait(&stop_signals, &received);
  LogInfo(absl::StrCat("stopping: ", strsignal(received)));
  return absl::OkStatus();
}

absl::Status Run(const Flags& flags) {
  // Blocked before any thread starts, so that all inherit the mask and only sigwait sees them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);

  Engine engine(flags.engine);
  if (engine.cpu().backends().empty()) {
    LogError(absl::StrCat("no usable plugin in ", flags.engine.plugin_folder.string(),
                          ", so no model can run"));
  }
  ABSL_ASSIGN_OR_RETURN(const Policy defaults, Policy::Parse(flags.model_options));
  ABSL_ASSIGN_OR_RETURN(const Accelerator* accelerator, engine.FindAccelerator(defaults.device));
  if (accelerator != nullptr) LogInfo(absl::StrCat("models run on ", accelerator->name()));
  ModelRegistry models(engine, flags.model_options);
  ABSL_RETURN_IF_ERROR(ServeUntilSignalled(flags, models, stop_signals));
  return models.SaveStates();
}

}  // namespace
}  // namespace quern

int main(int argc, char** argv) {
  const quern::Flags flags = quern::Flags::Parse(argc, argv);
  quern::ConfigureLog(flags.log_level);
  const absl::Status status = quern::Run(flags);
  if (!status.ok()) quern::LogError(status.message());
  return status.ok() ? 0 : 1;
}
