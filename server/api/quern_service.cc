
#include "absl/time/clock.h"
#include "proto/service.grpc.pb.h"
#include "server/api/cache_messages.h"
#include "server/api/grpc_services.h"
#include "server/api/plan_messages.h"
#include "server/api/quern_messages.h"
#include "server/api/upload.h"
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
  explicit QuernService(ModelRegistry& models) : models_(models) {}

  Status UploadModel(ServerContext* context, UploadStream* stream) override {
    return ToGrpc(Upload(models_, *stream, Watch<v1::UploadModelResponse>(*context, *stream)));
  }

  Status ListDevices(ServerContext*, const v1::ListDevicesRequest*,
                     v1::ListDevicesResponse* response) override {
    *response = Devices(models_.engine());
    return Status::OK;
  }

  Status ProfileModel(ServerContext* context, const v1::ProfileModelRequest* request,
                      ProfileStream* stream) override {
    return ToGrpc(StreamProfile(*context, *request, *stream));
  }

  Status ProfileOperator(ServerContext* context, const v1::ProfileOperatorRequest* request,
                         ProfileStream* stream) override {
    return ToGrpc(StreamProfile(*context, *request, *stream));
  }

  Status PlanModel(ServerContext*, const v1::PlanModelRequest* request,
                   v1::PlanModelResponse* response) override {
    return Reply(DescribePlan(models_, *request), *response);
  }

  Status ExportModel(ServerContext*, const v1::ExportModelRequest* request,
                     v1::ExportModelResponse* response) override {
    return AskModel(Export, *request, *response);
  }

  Status GetState(ServerContext*, const v1::GetStateRequest* request,
                  v1::GetStateResponse* response) override {
    return AskModel(Get, *request, *response);
  }

  Status SetState(ServerContext*, const v1::SetStateRequest* request,
                  v1::SetStateResponse* response) override {
    return AskModel(Set, *request, *response);
  }

  Status ResetState(ServerContext*, const v1::ResetStateRequest* request,
                    v1::ResetStateResponse* response) override {
    return AskModel(Reset, *request, *response);
  }

  Status ListCache(ServerContext*, const v1::ListCacheRequest*,
                   v1::ListCacheResponse* response) override {
    *response = ListCaches(models_.engine());
    return Status::OK;
  }

  Status ExportCache(ServerContext*, const v1::ExportCacheRequest*,
                     v1::ExportCacheResponse* response) override {
    *response = ExportCaches(models_.engine());
    return Status::OK;
  }

  Status ImportCache(ServerContext*, const v1::ImportCacheRequest* request,
                     v1::ImportCacheResponse* response) override {
    return Reply(ImportCaches(models_.engine(), request->file()), *response);
  }

  Status ClearCache(ServerContext*, const v1::ClearCacheRequest*,
                    v1::ClearCacheResponse*) override {
    return ToGrpc(ClearCaches(models_.engine()));
  }

 private:
  template <typename Response>
  static Status Reply(absl::StatusOr<Response> answer, Response& response) {
    if (!answer.ok()) return ToGrpc(answer.status());
    response = *std::move(answer);
    return Status::OK;
  }

  template <typename Question, typename Request, typename Response>
  Status AskModel(Question question, const Request& request, Response& response) {
    const absl::StatusOr<std::shared_ptr<Model>> model = models_.Find(request.model_name());
    return model.ok() ? Reply(question(**model, request), response) : ToGrpc(model.status());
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

  ModelRegistry& models_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewQuernService(ModelRegistry& models) {
  return std::make_unique<QuernService>(models);
}

}  // namespace quern::api
