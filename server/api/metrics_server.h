#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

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
  // `address` is "host:port". Port 0 takes any that is free.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const std::string& address,
                                                              ModelRegistry& models);
  ~MetricsServer();

  int port() const;

 private:
  MetricsServer() = default;

  std::shared_ptr<prometheus::Collectable> collector_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace quern::api
