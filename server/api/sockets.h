// What neither gRPC nor cpp-httplib has a call for, done to this process's sockets behind them.
#pragma once

#include "absl/time/time.h"
#include "server/api/endpoint.h"

namespace quern::api {

// Refuses new connections to a TCP port, and waits until the others have closed.
//
// gRPC's shutdown also cancels the calls that are just arriving, which a proxy would pass on to the
// client, whereas it takes a refused connection elsewhere.
void StopListening(int port, absl::Time deadline);

// Ends the connections to the endpoint's port and Unix socket, which wakes the threads that are
// waiting for their clients.
void Disconnect(const Endpoint& endpoint);

}  // namespace quern::api
