#pragma once

#include "absl/time/time.h"
#include "grpcpp/server.h"
#include "server/api/grpc/lingering_engine.h"

namespace quern::api {

// Refuses new connections, and sends GOAWAY on the open ones. It returns once they have closed, or
// at the deadline. Meanwhile the server still answers every call that reaches it.
//
// grpc::Server::Shutdown sends GOAWAY too, but cancels the calls that cross it on the wire. Neither
// a client nor a proxy sends a cancelled call again.
void DismissClients(grpc::Server& server, LingeringEngine& engine, absl::Time deadline);

}  // namespace quern::api
