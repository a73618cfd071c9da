#include "absl/time/clock.h"
#include "proto/service.grpc.pb.h"
#include "server/api/cache_messages.h"
#include "server/api/grpc/services.h"
#include "server/api/grpc/upload.h"
#include "server/api/plan_messages.h"
#include "server/api/quern_messages.h"
#include "server/engine/system/log.h"

namespace quern::api {
namespace {

using grpc::ServerContext;
using grpc::Status;
using ProfileStream = grpc::ServerWriter<v1::ProfileResponse>;

// Streams progress, a few times a second, and follows the call's cancellation.
template <typename Response, typename Stream>
Observer Watch(ServerContext& context, Stream& stream) {
  auto report = [&stream, next = absl::InfinitePast()](std::string_view activity, size_t done,
                                                       size_t total) mutable {
    if (absl::Now() < next) return;
    next = absl::Now() + absl::Milliseconds(100);
    Response response;
    response.mutable_progress()->set_activity(activity);
    response.mutable_progress()->set_done(done);
    response.mutable_progress()->set_total(total);
    stream.Write(response);
  };
  return {report, [&context] { return context.IsCancelled(); }};
}

class QuernService final : public v1::Quern::Service {
 public:
  explicit QuernService(Core& core) : core_(core), models_(core.models) {}

  Status UploadModel(ServerContext* context, UploadStream* stream) override {
    return Guarded(core_, context, Role::kAdministrator, [&] {
      return Upload(models_, *stream, Watch<v1::UploadModelResponse>(*context, *stream));
    });
  }

  Status ListDevices(ServerContext* context, const v1::ListDevicesRequest*,
                     v1::ListDevicesResponse* response) override {
    return Guarded(core_, context, Role::kUser, response,
                   [&] { return Devices(models_.engine()); });
  }

  Status ProfileModel(ServerContext* context, const v1::ProfileModelRequest* request,
                      ProfileStream* stream) override {
    return Guarded(core_, context, request->last() ? Role::kAdministrator : Role::kUser, [&] {
      core_.AwaitModel(request->model_name(), CallerOf(*context));
      return StreamProfile(*context, *request, *stream);
    });
  }

  Status ProfileOperator(ServerContext* context, const v1::ProfileOperatorRequest* request,
                         ProfileStream* stream) override {
    return Guarded(core_, context, Role::kAdministrator,
                   [&] { return StreamProfile(*context, *request, *stream); });
  }

  Status PlanModel(ServerContext* context, const v1::PlanModelRequest* request,
                   v1::PlanModelResponse* response) override {
    return GuardedWithModel(
        core_, context,
        request->file_name().empty() && !request->last() ? Role::kUser : Role::kAdministrator,
        request->model_name(), response, [&] {
          return DescribePlan(models_, *request,
                              {.cancelled = [&] { return context->IsCancelled(); }});
        });
  }

  Status ExportModel(ServerContext* context, const v1::ExportModelRequest* request,
                     v1::ExportModelResponse* response) override {
    return AskModel(context, Export, *request, response);
  }

  Status GetState(ServerContext* context, const v1::GetStateRequest* request,
                  v1::GetStateResponse* response) override {
    return AskModel(context, Get, *request, response);
  }

  Status SetState(ServerContext* context, const v1::SetStateRequest* request,
                  v1::SetStateResponse* response) override {
    return AskModel(context, Set, *request, response);
  }

  Status ResetState(ServerContext* context, const v1::ResetStateRequest* request,
                    v1::ResetStateResponse* response) override {
    return AskModel(context, Reset, *request, response);
  }

  Status ListCache(ServerContext* context, const v1::ListCacheRequest*,
                   v1::ListCacheResponse* response) override {
    return Guarded(core_, context, Role::kUser, response,
                   [&] { return ListCaches(models_.engine()); });
  }

  Status ExportCache(ServerContext* context, const v1::ExportCacheRequest*,
                     v1::ExportCacheResponse* response) override {
    return Guarded(core_, context, Role::kAdministrator, response,
                   [&] { return ExportCaches(models_.engine()); });
  }

  Status ImportCache(ServerContext* context, const v1::ImportCacheRequest* request,
                     v1::ImportCacheResponse* response) override {
    return Guarded(core_, context, Role::kAdministrator, response,
                   [&] { return ImportCaches(models_.engine(), request->file()); });
  }

  Status ClearCache(ServerContext* context, const v1::ClearCacheRequest*,
                    v1::ClearCacheResponse*) override {
    return Guarded(core_, context, Role::kAdministrator,
                   [&] { return ClearCaches(models_.engine()); });
  }

 private:
  template <typename Question, typename Request, typename Response>
  Status AskModel(ServerContext* context, Question question, const Request& request,
                  Response* response) {
    std::string_view version;
    if constexpr (requires { request.model_version(); }) version = request.model_version();
    return GuardedWithModel(core_, context, Role::kAdministrator, request.model_name(), response,
                            [&]() -> absl::StatusOr<Response> {
                              ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Model> model,
                                                    models_.Find(request.model_name(), version));
                              return question(*model, request);
                            });
  }

  template <typename Request>
  absl::Status StreamProfile(ServerContext& context, const Request& request,
                             ProfileStream& stream) {
    absl::StatusOr<v1::Profile> profile =
        Profile(models_, request, Watch<v1::ProfileResponse>(context, stream));
    if (absl::IsCancelled(profile.status())) LogInfo("a profile was cancelled");
    v1::ProfileResponse response;
    ABSL_ASSIGN_OR_RETURN(*response.mutable_profile(), std::move(profile));
    stream.Write(response);
    return absl::OkStatus();
  }

  const Core& core_;
  ModelRegistry& models_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewQuernService(Core& core) {
  return std::make_unique<QuernService>(core);
}

}  // namespace quern::api
