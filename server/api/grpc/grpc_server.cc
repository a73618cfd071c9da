#include "server/api/grpc/grpc_server.h"

#include <utility>

#include "absl/time/clock.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/api/grpc/listening.h"
#include "server/api/grpc/services.h"
#include "utf8_validity.h"

namespace quern::api {
namespace {

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> Credentials(const Endpoint::Tls& tls) {
  if (tls.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls.client_ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                            : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  auto& pair = options.pem_key_cert_pairs.emplace_back();
  ABSL_ASSIGN_OR_RETURN(pair.private_key, ReadFile(tls.key));
  ABSL_ASSIGN_OR_RETURN(pair.cert_chain, ReadFile(tls.certificate));
  if (!tls.client_ca.empty()) {
    ABSL_ASSIGN_OR_RETURN(options.pem_root_certs, ReadFile(tls.client_ca));
  }
  return grpc::SslServerCredentials(options);
}

}  // namespace

grpc::Status ToGrpc(const absl::Status& status) {
  // Clients refuse more than 8 KiB of metadata, and escaping can triple a message.
  constexpr size_t kMaxMessageBytes = 2500;
  std::string_view message = status.message().substr(0, kMaxMessageBytes);
  message = message.substr(0, utf8_range::SpanStructurallyValid(message));
  return {static_cast<grpc::StatusCode>(status.code()),
          absl::StrCat(message, message.size() < status.message().size() ? "..." : "")};
}

Caller CallerOf(const grpc::ServerContextBase& context) {
  const auto deadline = context.deadline();
  return {[&context] { return context.IsCancelled(); }, deadline == decltype(deadline)::max()
                                                            ? absl::InfiniteFuture()
                                                            : absl::FromChrono(deadline)};
}

absl::Status CheckAccess(const Core& core, const grpc::ServerContextBase& context, Role role) {
  const auto& metadata = context.client_metadata();
  const auto found = metadata.find("authorization");
  const grpc::string_ref token = found != metadata.end() ? found->second : "";
  return core.access.Check(role, {token.data(), token.size()},
                           role == Role::kAdministrator && context.peer().starts_with("unix"));
}

GrpcServer::GrpcServer(Core& core) : core_(core) {}

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const Endpoint& endpoint,
                                                              Core& core) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  std::unique_ptr<GrpcServer> self(new GrpcServer(core));
  self->services_.push_back(NewInferenceService(core));
  self->services_.push_back(NewQuernService(core));

  grpc::ServerBuilder builder;
  ABSL_ASSIGN_OR_RETURN(const auto credentials, Credentials(endpoint.tls));
  builder.AddListeningPort(endpoint.Address(), credentials, &self->port_);
  if (!endpoint.socket.empty()) {
    ABSL_RETURN_IF_ERROR(endpoint.ClearSocket());
    builder.AddListeningPort("unix:" + endpoint.socket, grpc::InsecureServerCredentials());
  }
  // Otherwise a second daemon would silently take half of the first one's connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(static_cast<int>(core.max_request_bytes));
  for (const auto& service : self->services_) builder.RegisterService(service.get());
  self->server_ = builder.BuildAndStart();
  if (self->server_ == nullptr) return endpoint.CannotListen("gRPC");
  self->ReportReadiness();
  for (Device* device : core.models.engine().devices()) {
    device->health().OnLoss(
        [health = self->server_->GetHealthCheckService()] { health->SetServingStatus(false); });
  }
  return self;
}

void GrpcServer::ReportReadiness() {
  if (core_.ready()) server_->GetHealthCheckService()->SetServingStatus(true);
  // It is asked again, since a device may have been lost meanwhile.
  if (!core_.ready()) server_->GetHealthCheckService()->SetServingStatus(false);
}

void GrpcServer::Drain(absl::Time deadline) {
  if (server_ == nullptr || std::exchange(drained_, true)) return;
  for (Device* device : core_.models.engine().devices()) device->health().OnLoss(nullptr);
  server_->GetHealthCheckService()->Shutdown();
  // Long enough for a connection that has just opened to bring its call.
  constexpr absl::Duration kLinger = absl::Milliseconds(500);
  StopListening(port_, std::min(deadline, absl::Now() + kLinger));
  server_->Shutdown(absl::ToChronoTime(deadline));
}

GrpcServer::~GrpcServer() { Drain(absl::Now()); }

}  // namespace quern::api
