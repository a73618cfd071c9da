#include "server/api/grpc/dismissal.h"

#include "absl/functional/function_ref.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "grpcpp/alarm.h"

namespace quern::api {

// These are members of grpc_core::Server, which is what a grpc_server is. The library exports them,
// but installs no header for them. Quern ships with the gRPC that it was linked against.
void StopListening(grpc_server* server) asm("_ZN9grpc_core6Server13StopListeningEv");
void SendGoaways(grpc_server* server) asm("_ZN9grpc_core6Server11SendGoawaysEv");

namespace {

// Such members need the context that gRPC sets up around its own work, as it does for an alarm.
void RunInsideGrpc(absl::FunctionRef<void()> work) {
  absl::Notification done;
  grpc::Alarm alarm;
  alarm.Set(absl::ToChronoTime(absl::Now()), [&](bool /*has_expired*/) {
    work();
    done.Notify();
  });
  done.WaitForNotification();
}

}  // namespace

void DismissClients(grpc::Server& server, const LingeringEngine& engine, absl::Time deadline) {
  grpc_server* core = server.c_server();
  RunInsideGrpc([&] { StopListening(core); });
  do {
    // This is repeated for a connection whose handshake was just ending. The others ignore it.
    RunInsideGrpc([&] { SendGoaways(core); });
    absl::SleepFor(absl::Milliseconds(5));
  } while (engine.has_connections() && absl::Now() < deadline);
}

}  // namespace quern::api
