// gRPC's own would take a message of any size from anyone.
#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "proto/health.pb.h"
#include "server/api/grpc/services.h"

namespace quern::api {
namespace {

using HealthRequest = grpc::health::v1::HealthCheckRequest;
using HealthResponse = grpc::health::v1::HealthCheckResponse;

HealthResponse HealthOf(const Core& core, const HealthRequest& request) {
  HealthResponse response;
  response.set_status(!request.service().empty() ? HealthResponse::SERVICE_UNKNOWN
                      : core.ready()             ? HealthResponse::SERVING
                                                 : HealthResponse::NOT_SERVING);
  return response;
}

absl::StatusOr<HealthResponse> CheckHealth(GrpcCall& call, const HealthRequest& request) {
  if (!request.service().empty())
    return absl::NotFoundError("expected an empty service name, which stands for the whole daemon");
  return HealthOf(call.core(), request);
}

// Each has a thread.
absl::Status WatchHealth(GrpcCall& call, std::atomic<int>& watchers) {
  constexpr int kMostWatchers = 1024;
  const absl::Cleanup leave = [&] { --watchers; };
  if (++watchers > kMostWatchers)
    return absl::UnavailableError(absl::StrCat("the limit is ", kMostWatchers, " watchers"));
  HealthRequest request;
  ABSL_RETURN_IF_ERROR(call.Read(request));
  for (auto told = HealthResponse::UNKNOWN; !call.context().IsCancelled();
       absl::SleepFor(absl::Milliseconds(100))) {
    const bool is_stopping = call.core().stopping.stop_requested();
    const HealthResponse response = HealthOf(call.core(), request);
    if (std::exchange(told, response.status()) != response.status()) {
      ABSL_RETURN_IF_ERROR(call.Write(response));
    }
    if (is_stopping) break;
  }
  return absl::OkStatus();
}

}  // namespace

std::unique_ptr<Service> NewHealthService(Core& core, Intake& intake) {
  auto service = std::make_unique<Service>("grpc.health.v1.Health", core, intake);
  service->AddUnary<HealthRequest>("Check", Role::kAnyone, CheckHealth);
  service->Add("Watch", Role::kAnyone,
               [watchers = std::make_shared<std::atomic<int>>()](GrpcCall& call) {
                 return WatchHealth(call, *watchers);
               });
  return service;
}

}  // namespace quern::api
