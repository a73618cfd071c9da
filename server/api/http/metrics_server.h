#pragma once

#include "server/api/http/listener.h"

namespace quern {
class ModelRegistry;
}

namespace quern::api {

// Serves /metrics for Prometheus, until the listener is destroyed.
absl::StatusOr<std::unique_ptr<Listener>> StartMetricsServer(const Endpoint& endpoint,
                                                             const ModelRegistry& models);

}  // namespace quern::api
