#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/api/endpoint.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace quern {
class ModelRegistry;
}

namespace quern::api {

// Serves /metrics for Prometheus until it is destroyed.
class MetricsServer {
 public:
  // On the endpoint's port alone, and without TLS.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const Endpoint& endpoint,
                                                              ModelRegistry& models);
  ~MetricsServer();

  int port() const;

 private:
  MetricsServer() = default;

  std::shared_ptr<prometheus::Collectable> collector_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace quern::api
