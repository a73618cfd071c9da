#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <future>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "server/api/buffer.h"
#include "server/api/cache_messages.h"
#include "server/api/core.h"
#include "server/api/grpc/grpc_server.h"
#include "server/api/http/http_server.h"
#include "server/api/http/metrics_server.h"
#include "server/api/readiness_monitor.h"
#include "server/engine/system/log.h"
#include "server/engine/system/machine.h"
#include "server/flags.h"
#include "server/tracing/opentelemetry/span_exporter.h"
#include "server/tracing/trace_files.h"

namespace quern {
namespace {

// Before any thread starts, so that all inherit the mask and only sigwait sees them.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// The usual soft limit is fewer than its connections.
void AllowAllOpenFiles() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// The default is eight for each of the machine's processors, and as calls come and go on many
// threads, each heap grows to a peak of its own and stays there.
void LimitHeaps() { mallopt(M_ARENA_MAX, UsableProcessors()); }

// By default a request's large buffers go back to the system, and the next request's page faults
// take longer than a simple kernel does: 1.2 ms against 0.5 for 6 MiB, on an Ice Lake Xeon.
void KeepLargeBuffers() {
  mallopt(M_MMAP_THRESHOLD, api::Buffer::kLargestOnHeap);
  mallopt(M_TRIM_THRESHOLD, 2 * api::Buffer::kLargestOnHeap);
}

// A cache only saves time, so the daemon starts without one.
void ImportCacheFile(Engine& engine, const std::filesystem::path& file) {
  const absl::StatusOr<std::string> content = ReadFile(file);
  const absl::StatusOr<v1::ImportCacheResponse> imported =
      content.ok() ? api::ImportCaches(engine, *content) : content.status();
  if (!imported.ok())
    return LogWarning(absl::StrCat("--import-cache: ", imported.status().message()));
  LogInfo(absl::StrCat("imported ", imported->records(), " algorithm records, of which ",
                       imported->usable_records(), " suit this machine"));
}

absl::Status StartTracing(const TraceConfig& config, Tracer& tracer) {
  std::unique_ptr<TraceSink> sink;
  if (config.uses_opentelemetry) {
    sink = StartSpanExporter(config.opentelemetry);
  } else if (!config.file.empty()) {
    ABSL_ASSIGN_OR_RETURN(sink, OpenTraceFiles(config.file));
  }
  return tracer.Start(config, std::move(sink));
}

// Loads the first models, and then follows the repositories if it should. It stops the daemon
// before it returns an error.
absl::Status ControlModels(const Flags& flags, api::Core& core, api::ReadinessMonitor& readiness) {
  const std::stop_token stop = core.stopping.get_token();
  const Observer observer{.cancelled = [&] { return stop.stop_requested(); }};
  core.models.LoadAll(observer);
  if (const auto failures = core.models.Failures(); flags.exit_on_error && !failures.empty()) {
    kill(getpid(), SIGTERM);
    const auto& [name, reason] = *failures.begin();
    return InvalidArgument("--exit-on-error: cannot load model '", name, "': ", reason);
  }
  readiness.ReportStart();
  absl::Notification stopped;
  const std::stop_callback on_stop(stop, [&] { stopped.Notify(); });
  const ModelControl& control = flags.models.control;
  while (control.polls() && !stopped.WaitForNotificationWithTimeout(control.poll_interval))
    core.models.Rescan(observer);
  return absl::OkStatus();
}

// Returns once the last call has finished.
absl::Status ServeUntilSignalled(const Flags& flags, api::Core& core,
                                 const sigset_t& stop_signals) {
  api::ReadinessMonitor readiness(core);
  std::unique_ptr<api::Listener> metrics;
  std::unique_ptr<api::HttpServer> http;
  std::unique_ptr<api::GrpcServer> grpc;
  if (flags.allow_metrics) {
    ABSL_ASSIGN_OR_RETURN(
        metrics, api::StartMetricsServer(flags.metrics, core.models, flags.hardware_metrics));
  }
  if (flags.allow_http) {
    ABSL_ASSIGN_OR_RETURN(http, api::HttpServer::Start(flags.http, core));
  }
  if (flags.allow_grpc) {
    ABSL_ASSIGN_OR_RETURN(grpc, api::GrpcServer::Start(flags.grpc, flags.connections, core));
  }
  const auto address = [](const api::Endpoint& endpoint, const auto& server) {
    return server ? api::Endpoint{endpoint.host, server->port()}.Address() : "no port";
  };
  LogInfo(absl::StrCat("serving gRPC on ", address(flags.grpc, grpc), ", HTTP on ",
                       address(flags.http, http), " and metrics on ",
                       address(flags.metrics, metrics), " with ",
                       core.models.engine().cpu().threads(), " threads"));
  std::future<absl::Status> loader =
      std::async(std::launch::async, [&] { return ControlModels(flags, core, readiness); });

  int received = 0;
  sigwait(&stop_signals, &received);
  LogInfo(absl::StrCat("stopping: ", strsignal(received)));
  const absl::Time deadline = absl::Now() + flags.drain_time;
  core.models.DrainSequences(deadline);
  core.stopping.request_stop();
  if (http) http->Stop(deadline);
  // Before the loader is joined, since it may be waiting for its turn after a client's load.
  if (grpc) grpc->Drain(deadline);
  return loader.get();
}

absl::Status Run(const Flags& flags) {
  const sigset_t stop_signals = BlockStopSignals();
  // A write that fails should fail its call, and no more.
  for (int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  AllowAllOpenFiles();
  LimitHeaps();
  KeepLargeBuffers();

  for (const std::string& flag : flags.ignored)
    LogInfo(absl::StrCat("ignoring ", flag, ", which means nothing to Quern"));
  ABSL_ASSIGN_OR_RETURN(api::Access access,
                        api::Access::Create(flags.access, flags.http.host, flags.grpc.host));
  Engine engine(flags.engine);
  if (engine.cpu().backends().empty()) {
    LogError(absl::StrCat("no usable plugin in ", flags.engine.plugin_folder.string(),
                          ", so no model can run"));
  }
  ABSL_ASSIGN_OR_RETURN(const Policy defaults, Policy::Parse(flags.models.default_options));
  ABSL_ASSIGN_OR_RETURN(const Accelerator* accelerator, engine.FindAccelerator(defaults.device));
  if (accelerator != nullptr) LogInfo(absl::StrCat("models run on ", accelerator->name()));
  ABSL_ASSIGN_OR_RETURN(const auto models, ModelRegistry::Open(engine, flags.models));
  if (!flags.cache_file.empty()) ImportCacheFile(engine, flags.cache_file);
  api::Core core{*models, std::move(access), api::SharedMemory(flags.allow_client_shm),
                 flags.max_request_bytes, flags.strict_readiness};
  ABSL_RETURN_IF_ERROR(StartTracing(flags.tracing, core.tracer)).SetPrepend() << "--trace-config: ";
  absl::Status status = ServeUntilSignalled(flags, core, stop_signals);
  status.Update(models->SaveStates());
  return status;
}

}  // namespace
}  // namespace quern

int main(int argc, char** argv) {
  const quern::Flags flags = quern::Flags::Parse(argc, argv);
  absl::Status status = quern::StartLog(flags.log);
  if (status.ok()) status = quern::Run(flags);
  if (!status.ok()) quern::LogError(status.message());
  return status.ok() ? 0 : 1;
}
