#include "proto/inference.grpc.pb.h"
#include "server/api/grpc_services.h"
#include "server/api/inference_messages.h"
#include "server/api/model_messages.h"
#include "server/api/version.h"

namespace quern::api {
namespace {

namespace pb = inference;
using grpc::ServerContext;
using grpc::Status;

class InferenceService final : public pb::GRPCInferenceService::Service {
 public:
  explicit InferenceService(ModelRegistry& models) : models_(models) {}

  Status ServerLive(ServerContext*, const pb::ServerLiveRequest*,
                    pb::ServerLiveResponse* response) override {
    response->set_live(true);
    return Status::OK;
  }

  Status ServerReady(ServerContext*, const pb::ServerReadyRequest*,
                     pb::ServerReadyResponse* response) override {
    response->set_ready(models_.engine().ready());
    return Status::OK;
  }

  Status ServerMetadata(ServerContext*, const pb::ServerMetadataRequest*,
                        pb::ServerMetadataResponse* response) override {
    response->set_name("quern");
    response->set_version(kVersion);
    for (const char* name : {"model_configuration", "model_repository", "statistics"}) {
      response->add_extensions(name);
    }
    return Status::OK;
  }

  Status ModelReady(ServerContext*, const pb::ModelReadyRequest* request,
                    pb::ModelReadyResponse* response) override {
    const absl::StatusOr<std::shared_ptr<Model>> model =
        models_.Find(request->name(), request->version());
    response->set_ready(model.ok() && (*model)->program().device().health().status().ok());
    return Status::OK;
  }

  Status ModelMetadata(ServerContext*, const pb::ModelMetadataRequest* request,
                       pb::ModelMetadataResponse* response) override {
    return WithModel(*request, [&](const Model& model) { *response = Metadata(model); });
  }

  Status ModelInfer(ServerContext* context, const pb::ModelInferRequest* request,
                    pb::ModelInferResponse* response) override {
    return ToGrpc(
        Infer(models_, *request, *response, [context] { return context->IsCancelled(); }));
  }

  Status ModelConfig(ServerContext*, const pb::ModelConfigRequest* request,
                     pb::ModelConfigResponse* response) override {
    return WithModel(*request,
                     [&](const Model& model) { *response->mutable_config() = Config(model); });
  }

  Status ModelStatistics(ServerContext*, const pb::ModelStatisticsRequest* request,
                         pb::ModelStatisticsResponse* response) override {
    const auto add = [&](const Model& model) {
      *response->add_model_stats() = StatisticsOf(model);
    };
    if (!request->name().empty()) return WithModel(*request, add);
    for (const std::shared_ptr<Model>& model : models_.Models()) add(*model);
    return Status::OK;
  }

  Status RepositoryIndex(ServerContext*, const pb::RepositoryIndexRequest* request,
                         pb::RepositoryIndexResponse* response) override {
    *response = Index(models_, request->ready());
    return Status::OK;
  }

  Status RepositoryModelLoad(ServerContext* context, const pb::RepositoryModelLoadRequest* request,
                             pb::RepositoryModelLoadResponse*) override {
    return ToGrpc(Load(models_, *request, {.cancelled = [&] { return context->IsCancelled(); }}));
  }

  Status RepositoryModelUnload(ServerContext*, const pb::RepositoryModelUnloadRequest* request,
                               pb::RepositoryModelUnloadResponse*) override {
    return ToGrpc(models_.Unload(request->model_name()));
  }

 private:
  template <typename Request, typename Body>
  Status WithModel(const Request& request, Body body) {
    const absl::StatusOr<std::shared_ptr<Model>> model =
        models_.Find(request.name(), request.version());
    if (model.ok()) body(**model);
    return ToGrpc(model.status());
  }

  ModelRegistry& models_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewInferenceService(ModelRegistry& models) {
  return std::make_unique<InferenceService>(models);
}

}  // namespace quern::api
