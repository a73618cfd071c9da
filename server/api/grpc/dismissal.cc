#include "server/api/grpc/dismissal.h"

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "grpcpp/alarm.h"

namespace quern::api {

// This is a member of grpc_core::Server, which is what a grpc_server is. The library exports it,
// but installs no header for it. Quern ships with the gRPC that it was linked against.
void SendGoaways(grpc_server* server) asm("_ZN9grpc_core6Server11SendGoawaysEv");

void DismissClients(grpc::Server& server, LingeringEngine& engine, absl::Time deadline) {
  engine.StopListening();
  // A connection gets its GOAWAY once its handshake is over, and ignores the repeats.
  do {
    // It needs an ExecCtx of gRPC's, which an alarm provides.
    absl::Notification sent;
    grpc::Alarm alarm;
    alarm.Set(absl::ToChronoTime(absl::Now()), [&](bool /*has_expired*/) {
      SendGoaways(server.c_server());
      sent.Notify();
    });
    sent.WaitForNotification();
    absl::SleepFor(absl::Milliseconds(5));
  } while (engine.has_connections() && absl::Now() < deadline);
}

}  // namespace quern::api
