// gRPC's own would take a message of any size from anyone.
#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "proto/health.pb.h"
#include "server/api/grpc/services.h"

namespace quern::api {
namespace {

using HealthRequest = grpc::health::v1::HealthCheckRequest;
using HealthResponse = grpc::health::v1::HealthCheckResponse;

// As in Triton, any service's name stands for the whole daemon.
HealthResponse HealthOf(const Core& core) {
  HealthResponse response;
  response.set_status(core.ready() ? HealthResponse::SERVING : HealthResponse::NOT_SERVING);
  return response;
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
    const HealthResponse response = HealthOf(call.core());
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
  service->AddUnary<HealthRequest>(
      "Check", Role::kAnyone,
      [](GrpcCall& call, const HealthRequest&) { return HealthOf(call.core()); });
  service->Add("Watch", Role::kAnyone,
               [watchers = std::make_shared<std::atomic<int>>()](GrpcCall& call) {
                 return WatchHealth(call, *watchers);
               });
  return service;
}

}  // namespace quern::api
