#pragma once

#include <memory>

#include "grpc/event_engine/event_engine.h"

namespace quern::api {

using grpc_event_engine::experimental::EventEngine;

// Wraps a socket so that it outlives the returned endpoint. Once gRPC has destroyed that, the
// socket stays open until the client closes it, for at most five seconds. `on_close` is called when
// it closes, on any thread.
//
// gRPC closes a retired connection as soon as the kernel has taken the last reply. If the client
// then sends anything, such as a window update, the kernel resets the connection and drops the part
// of the reply that it has yet to send. nginx also fails a whole reply that is followed by the end
// of the connection while it still owes the answer to a ping.
std::unique_ptr<EventEngine::Endpoint> MakeLingering(std::unique_ptr<EventEngine::Endpoint> socket,
                                                     std::shared_ptr<EventEngine> engine,
                                                     absl::AnyInvocable<void() &&> on_close);

}  // namespace quern::api
