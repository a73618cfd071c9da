#pragma once

#include "server/api/endpoint.h"

namespace quern::api {

// Ends the connections to the endpoint's port and Unix socket, which wakes the threads that are
// waiting for their clients. cpp-httplib has no call for that.
void Disconnect(const Endpoint& endpoint);

}  // namespace quern::api
