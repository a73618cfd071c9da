#include "proto/inference.grpc.pb.h"
#include "server/api/grpc/inference_stream.h"
#include "server/api/grpc/services.h"
#include "server/api/inference_messages.h"
#include "server/api/model_messages.h"

namespace quern::api {
namespace {

namespace pb = inference;
using grpc::ServerContext;
using grpc::Status;

// Other calls block their own thread, on which a request can then run.
using Base = pb::GRPCInferenceService::WithCallbackMethod_ModelStreamInfer<
    pb::GRPCInferenceService::Service>;

class InferenceService final : public Base {
 public:
  explicit InferenceService(Core& core) : core_(core) {}

  Status ServerLive(ServerContext*, const pb::ServerLiveRequest*,
                    pb::ServerLiveResponse* response) override {
    response->set_live(true);
    return Status::OK;
  }

  Status ServerReady(ServerContext*, const pb::ServerReadyRequest*,
                     pb::ServerReadyResponse* response) override {
    response->set_ready(core_.ready());
    return Status::OK;
  }

  Status ServerMetadata(ServerContext* context, const pb::ServerMetadataRequest*,
                        pb::ServerMetadataResponse* response) override {
    // Quern's client sizes the chunks of an upload by this.
    context->AddInitialMetadata("quern-max-request-bytes", absl::StrCat(core_.max_request_bytes));
    return Guarded(core_, context, Role::kUser, response,
                   [&] { return api::ServerMetadata(core_); });
  }

  Status ModelReady(ServerContext* context, const pb::ModelReadyRequest* request,
                    pb::ModelReadyResponse* response) override {
    return Guarded(core_, context, Role::kUser, [&] {
      response->set_ready(IsReady(core_.models, request->name(), request->version()));
      return absl::OkStatus();
    });
  }

  Status ModelMetadata(ServerContext* context, const pb::ModelMetadataRequest* request,
                       pb::ModelMetadataResponse* response) override {
    return GuardedWithModel(core_, context, Role::kUser, request->name(), response, [&] {
      return Metadata(core_.models, request->name(), request->version());
    });
  }

  Status ModelInfer(ServerContext* context, const pb::ModelInferRequest* request,
                    pb::ModelInferResponse* response) override {
    return GuardedWithModel(core_, context, Role::kUser, request->model_name(), response, [&] {
      return InferCall(core_, *request, CallerOf(*context), /*may_block=*/true).Finish();
    });
  }

  StreamReactor* ModelStreamInfer(grpc::CallbackServerContext* context) override {
    return NewInferenceStream(core_, *context);
  }

  Status ModelConfig(ServerContext* context, const pb::ModelConfigRequest* request,
                     pb::ModelConfigResponse* response) override {
    return GuardedWithModel(
        core_, context, Role::kUser, request->name(), response->mutable_config(),
        [&] { return Config(core_.models, request->name(), request->version()); });
  }

  Status ModelStatistics(ServerContext* context, const pb::ModelStatisticsRequest* request,
                         pb::ModelStatisticsResponse* response) override {
    return GuardedWithModel(core_, context, Role::kUser, request->name(), response, [&] {
      return StatisticsOf(core_.models, request->name(), request->version());
    });
  }

  Status RepositoryIndex(ServerContext* context, const pb::RepositoryIndexRequest* request,
                         pb::RepositoryIndexResponse* response) override {
    return Guarded(core_, context, Role::kUser, response,
                   [&] { return Index(core_.models, request->ready()); });
  }

  Status RepositoryModelLoad(ServerContext* context, const pb::RepositoryModelLoadRequest* request,
                             pb::RepositoryModelLoadResponse*) override {
    return Guarded(core_, context, Role::kAdministrator,
                   [&] { return Load(core_.models, *request, CallerOf(*context)); });
  }

  Status RepositoryModelUnload(ServerContext* context,
                               const pb::RepositoryModelUnloadRequest* request,
                               pb::RepositoryModelUnloadResponse*) override {
    return Guarded(core_, context, Role::kAdministrator,
                   [&] { return core_.models.Unload(request->model_name()); });
  }

  Status SystemSharedMemoryStatus(ServerContext* context,
                                  const pb::SystemSharedMemoryStatusRequest* request,
                                  pb::SystemSharedMemoryStatusResponse* response) override {
    return Guarded(core_, context, Role::kUser, response,
                   [&] { return core_.shared_memory.Describe(request->name()); });
  }

  Status SystemSharedMemoryRegister(ServerContext* context,
                                    const pb::SystemSharedMemoryRegisterRequest* request,
                                    pb::SystemSharedMemoryRegisterResponse*) override {
    return Guarded(core_, context, Role::kUser,
                   [&] { return core_.shared_memory.Register(*request); });
  }

  Status SystemSharedMemoryUnregister(ServerContext* context,
                                      const pb::SystemSharedMemoryUnregisterRequest* request,
                                      pb::SystemSharedMemoryUnregisterResponse*) override {
    return Guarded(core_, context, Role::kUser, [&] {
      core_.shared_memory.Unregister(request->name());
      return absl::OkStatus();
    });
  }

  Status CudaSharedMemoryUnregister(ServerContext* context,
                                    const pb::CudaSharedMemoryUnregisterRequest*,
                                    pb::CudaSharedMemoryUnregisterResponse*) override {
    return Guarded(core_, context, Role::kUser, [&] { return absl::OkStatus(); });
  }

 private:
  Core& core_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewInferenceService(Core& core) {
  return std::make_unique<InferenceService>(core);
}

}  // namespace quern::api
