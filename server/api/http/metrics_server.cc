#include "server/api/http/metrics_server.h"

#include "httplib.h"

namespace quern::api {

absl::StatusOr<std::unique_ptr<Listener>> StartMetricsServer(const Endpoint& endpoint,
                                                             const ModelRegistry& models,
                                                             Metrics::Hardware hardware) {
  const auto metrics = std::make_shared<Metrics>(models, hardware);
  return Listener::Start(endpoint, "metrics", [&](httplib::Server& server, bool) {
    server.set_payload_max_length(1);
    server.Get("/metrics/?", [metrics](const httplib::Request&, httplib::Response& response) {
      response.set_content(metrics->Text(), "text/plain; version=0.0.4; charset=utf-8");
    });
    server.set_error_handler([](const httplib::Request&, httplib::Response& response) {
      response.set_content("This port serves only GET /metrics.\n", "text/plain");
    });
  });
}

}  // namespace quern::api
