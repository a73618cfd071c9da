#pragma once

#include "server/api/http/listener.h"
#include "server/api/metrics.h"

namespace quern::api {

// Serves /metrics for Prometheus, until the listener is destroyed.
absl::StatusOr<std::unique_ptr<Listener>> StartMetricsServer(const Endpoint& endpoint,
                                                             const ModelRegistry& models,
                                                             Metrics::Hardware hardware);

}  // namespace quern::api
