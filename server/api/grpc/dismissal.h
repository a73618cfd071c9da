#pragma once

#include "absl/time/time.h"
#include "grpcpp/server.h"
#include "server/api/grpc/lingering_engine.h"

namespace quern::api {

// Refuses new connections, and tells the others to leave. It returns once they have closed, or at
// the deadline. Meanwhile the server still answers every call that reaches it.
//
// grpc::Server::Shutdown sends the same notice, but cancels the calls that cross it on the wire.
// Neither a client nor a proxy sends a cancelled call again.
void DismissClients(grpc::Server& server, const LingeringEngine& engine, absl::Time deadline);

}  // namespace quern::api
