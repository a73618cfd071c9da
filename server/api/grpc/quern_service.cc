#include "absl/time/clock.h"
#include "server/api/cache_messages.h"
#include "server/api/grpc/services.h"
#include "server/api/grpc/upload.h"
#include "server/api/plan_messages.h"
#include "server/api/quern_messages.h"
#include "server/engine/system/log.h"

namespace quern::api {
namespace {

// Streams progress, a few times a second, and follows the call's cancellation.
template <typename Response>
Observer Watch(GrpcCall& call) {
  auto report = [&call, next = absl::InfinitePast()](std::string_view activity, size_t done,
                                                     size_t total) mutable {
    if (absl::Now() < next) return;
    next = absl::Now() + absl::Milliseconds(100);
    Response response;
    response.mutable_progress()->set_activity(activity);
    response.mutable_progress()->set_done(done);
    response.mutable_progress()->set_total(total);
    call.Write(response).IgnoreError();
  };
  return {report, call.caller().has_left};
}

template <typename Request>
absl::StatusOr<v1::ProfileResponse> StreamProfile(GrpcCall& call, const Request& request) {
  absl::StatusOr<v1::Profile> profile =
      Profile(call.core().models, request, Watch<v1::ProfileResponse>(call));
  if (absl::IsCancelled(profile.status())) LogInfo("a profile was cancelled");
  v1::ProfileResponse response;
  ABSL_ASSIGN_OR_RETURN(*response.mutable_profile(), std::move(profile));
  return response;
}

absl::StatusOr<v1::ProfileResponse> ProfileModel(GrpcCall& call,
                                                 const v1::ProfileModelRequest& request) {
  ABSL_RETURN_IF_ERROR(call.Require(request.last() ? Role::kAdministrator : Role::kUser));
  call.AwaitModel(request.model_name());
  return StreamProfile(call, request);
}

absl::StatusOr<v1::PlanModelResponse> PlanModel(GrpcCall& call,
                                                const v1::PlanModelRequest& request) {
  ABSL_RETURN_IF_ERROR(call.Require(
      request.file_name().empty() && !request.last() ? Role::kUser : Role::kAdministrator));
  call.AwaitModel(request.model_name());
  return DescribePlan(call.core().models, request, {.cancelled = call.caller().has_left});
}

// An administrator's question to a loaded model.
template <typename Request, typename Response>
void AddAdministration(Service& service, std::string_view method,
                       absl::StatusOr<Response> (*question)(const GraphModel&, const Request&)) {
  const auto ask = [question](GrpcCall& call, const Request& request) -> absl::StatusOr<Response> {
    std::string_view version;
    if constexpr (requires { request.model_version(); }) version = request.model_version();
    call.AwaitModel(request.model_name());
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<GraphModel> model,
                          call.core().models.FindGraph(request.model_name(), version));
    return question(*model, request);
  };
  service.AddUnary<Request>(method, Role::kAdministrator, ask);
}

void AddEngineMethods(Service& service, Engine& engine) {
  service.AddUnary<v1::ListDevicesRequest>("ListDevices", Role::kUser,
                                           [&](GrpcCall&, const auto&) { return Devices(engine); });
  service.AddUnary<v1::ListCacheRequest>(
      "ListCache", Role::kUser, [&](GrpcCall&, const auto&) { return ListCaches(engine); });
  service.AddUnary<v1::ExportCacheRequest>(
      "ExportCache", Role::kAdministrator,
      [&](GrpcCall&, const auto&) { return ExportCaches(engine); });
  service.AddUnary<v1::ImportCacheRequest>(
      "ImportCache", Role::kAdministrator,
      [&](GrpcCall&, const auto& request) { return ImportCaches(engine, request.file()); });
  service.AddUnary<v1::ClearCacheRequest>(
      "ClearCache", Role::kAdministrator,
      [&](GrpcCall&, const auto&) { return ClearCaches(engine); });
}

}  // namespace

std::unique_ptr<Service> NewQuernService(Core& core, Intake& intake) {
  auto service = std::make_unique<Service>("quern.v1.Quern", core, intake);
  service->Add("UploadModel", Role::kAdministrator,
               [](GrpcCall& call) { return Upload(call, Watch<v1::UploadModelResponse>(call)); });
  service->AddUnary<v1::ProfileModelRequest>("ProfileModel", Role::kUser, ProfileModel);
  service->AddUnary<v1::ProfileOperatorRequest>("ProfileOperator", Role::kAdministrator,
                                                StreamProfile<v1::ProfileOperatorRequest>);
  service->AddUnary<v1::PlanModelRequest>("PlanModel", Role::kUser, PlanModel);
  AddAdministration(*service, "ExportModel", Export);
  AddAdministration(*service, "GetState", Get);
  AddAdministration(*service, "SetState", Set);
  AddAdministration(*service, "ResetState", Reset);
  AddEngineMethods(*service, core.models.engine());
  return service;
}

}  // namespace quern::api
