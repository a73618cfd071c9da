#include "server/api/grpc/inference_stream.h"
#include "server/api/grpc/services.h"
#include "server/api/inference_messages.h"
#include "server/api/log_messages.h"
#include "server/api/model_messages.h"
#include "server/api/trace_messages.h"

namespace quern::api {
namespace {

namespace pb = inference;

// It blocks its thread, on which the request can then run.
absl::Status Infer(GrpcCall& call) {
  Caller caller = call.caller();
  const std::shared_ptr<Trace> trace = caller.trace = OpenTrace(call.core(), call.context());
  grpc::ByteBuffer bytes;
  ABSL_RETURN_IF_ERROR(call.Read(bytes));
  Trace::Mark(trace.get(), Trace::Moment::kReceiveEnd);
  const InferMessage message = DecodeInferMessage(bytes, call.memory());
  call.AwaitModel(message.fields.model_name());
  ABSL_ASSIGN_OR_RETURN(InferReply reply, InferCall(call.core(), message, call.memory(),
                                                    std::move(caller), {.may_block = true})
                                              .Finish());
  Trace::Mark(trace.get(), Trace::Moment::kSendStart);
  call.Reply(Encode(std::move(reply)));
  Trace::Mark(trace.get(), Trace::Moment::kSendEnd);
  return absl::OkStatus();
}

void AddServerMethods(Service& service, Core& core) {
  // Anyone may ask these two, and their requests say nothing, so they are not read.
  service.Add("ServerLive", Role::kAnyone, [](GrpcCall& call) {
    pb::ServerLiveResponse response;
    response.set_live(true);
    return call.Reply(response);
  });
  service.Add("ServerReady", Role::kAnyone, [&](GrpcCall& call) {
    pb::ServerReadyResponse response;
    response.set_ready(core.ready());
    return call.Reply(response);
  });
  service.AddUnary<pb::ServerMetadataRequest>(
      "ServerMetadata", Role::kUser, [&](GrpcCall& call, const auto&) {
        // Quern's client sizes the chunks of an upload by this.
        call.context().AddInitialMetadata("quern-max-request-bytes",
                                          absl::StrCat(core.max_request_bytes));
        return ServerMetadata(core);
      });
  service.AddUnary<pb::LogSettingsRequest>(
      "LogSettings", Role::kAdministrator,
      [](GrpcCall&, const auto& request) { return UpdateLog(request); });
  service.AddUnary<pb::TraceSettingRequest>(
      "TraceSetting", Role::kAdministrator,
      [&](GrpcCall&, const auto& request) { return UpdateTracing(core, request); });
}

template <typename Request, typename Question>
void AddQuestion(Service& service, std::string_view method, Question question) {
  service.AddUnary<Request>(
      method, Role::kUser, [question](GrpcCall& call, const Request& request) {
        call.AwaitModel(request.name());
        return question(call.core().models, request.name(), request.version());
      });
}

absl::StatusOr<pb::ModelConfigResponse> ConfigResponse(ModelRegistry& models,
                                                       const std::string& name,
                                                       const std::string& version) {
  pb::ModelConfigResponse response;
  ABSL_ASSIGN_OR_RETURN(*response.mutable_config(), Config(models, name, version));
  return response;
}

void AddModelMethods(Service& service, ModelRegistry& models) {
  AddQuestion<pb::ModelMetadataRequest>(service, "ModelMetadata", Metadata);
  AddQuestion<pb::ModelConfigRequest>(service, "ModelConfig", ConfigResponse);
  AddQuestion<pb::ModelStatisticsRequest>(service, "ModelStatistics", StatisticsOf);
  service.AddUnary<pb::ModelReadyRequest>(
      "ModelReady", Role::kUser, [&](GrpcCall&, const auto& request) {
        pb::ModelReadyResponse response;
        response.set_ready(IsReady(models, request.name(), request.version()));
        return response;
      });
  service.AddUnary<pb::RepositoryIndexRequest>(
      "RepositoryIndex", Role::kUser,
      [&](GrpcCall&, const auto& request) { return Index(models, request.ready()); });
  service.Add("RepositoryModelLoad", Role::kAdministrator, [&](GrpcCall& call) -> absl::Status {
    pb::RepositoryModelLoadRequest request;
    ABSL_RETURN_IF_ERROR(call.Read(request));
    ABSL_RETURN_IF_ERROR(Load(models, std::move(request), call.TakeReservation(), call.caller()));
    return call.Reply(pb::RepositoryModelLoadResponse());
  });
  service.AddUnary<pb::RepositoryModelUnloadRequest>(
      "RepositoryModelUnload", Role::kAdministrator,
      [&](GrpcCall&, const auto& request) { return Unload(models, request); });
}

void AddSharedMemoryMethods(Service& service, SharedMemory& regions) {
  service.AddUnary<pb::SystemSharedMemoryStatusRequest>(
      "SystemSharedMemoryStatus", Role::kUser,
      [&](GrpcCall&, const auto& request) { return regions.Describe(request.name()); });
  service.AddUnary<pb::SystemSharedMemoryRegisterRequest>(
      "SystemSharedMemoryRegister", Role::kUser,
      [&](GrpcCall&, const auto& request) { return regions.Register(request); });
  service.AddUnary<pb::SystemSharedMemoryUnregisterRequest>(
      "SystemSharedMemoryUnregister", Role::kUser, [&](GrpcCall&, const auto& request) {
        regions.Unregister(request.name());
        return absl::OkStatus();
      });
  service.AddUnary<pb::CudaSharedMemoryUnregisterRequest>(
      "CudaSharedMemoryUnregister", Role::kUser,
      [](GrpcCall&, const auto&) { return absl::OkStatus(); });
}

}  // namespace

std::unique_ptr<Service> NewInferenceService(Core& core, Intake& intake) {
  auto service = std::make_unique<Service>("inference.GRPCInferenceService", core, intake);
  service->Add("ModelInfer", Role::kUser, Infer);
  service->AddReactor("ModelStreamInfer", [&](grpc::CallbackServerContext* context) {
    return NewInferenceStream(core, intake, *context);
  });
  AddServerMethods(*service, core);
  AddModelMethods(*service, core.models);
  AddSharedMemoryMethods(*service, core.shared_memory);
  return service;
}

}  // namespace quern::api
