#include "server/api/grpc_server.h"

#include <chrono>
#include <climits>

#include "absl/strings/str_cat.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/api/grpc_services.h"
#include "server/models/model_registry.h"
#include "utf8_validity.h"

namespace quern::api {

grpc::Status ToGrpc(const absl::Status& status) {
  // Clients refuse more than 8 KiB of metadata, and escaping can triple a message.
  constexpr size_t kMaxMessageBytes = 2500;
  std::string_view message = status.message().substr(0, kMaxMessageBytes);
  message = message.substr(0, utf8_range::SpanStructurallyValid(message));
  return {static_cast<grpc::StatusCode>(status.code()),
          absl::StrCat(message, message.size() < status.message().size() ? "..." : "")};
}

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const std::string& address,
                                                              ModelRegistry& models) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  std::unique_ptr<GrpcServer> self(new GrpcServer);
  self->services_.push_back(NewInferenceService(models));
  self->services_.push_back(NewQuernService(models));

  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &self->port_);
  // Otherwise a second daemon would silently take half of the first one's connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(INT_MAX);
  for (const auto& service : self->services_) builder.RegisterService(service.get());
  self->server_ = builder.BuildAndStart();
  if (self->server_ == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        "cannot serve gRPC on ", address, ": the port is in use, or the host is not this one"));
  }
  self->engine_ = &models.engine();
  const auto report = [health = self->server_->GetHealthCheckService()] {
    health->SetServingStatus(false);
  };
  for (Device* device : self->engine_->devices()) device->health().OnLoss(report);
  if (!self->engine_->ready()) report();
  return self;
}

GrpcServer::~GrpcServer() {
  if (server_ == nullptr) return;
  for (Device* device : engine_->devices()) device->health().OnLoss(nullptr);
  server_->GetHealthCheckService()->Shutdown();
  server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(10));
}

}  // namespace quern::api
