#include "server/api/grpc/grpc_server.h"

#include <utility>

#include "absl/time/clock.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/support/server_interceptor.h"
#include "server/api/grpc/dismissal.h"
#include "server/api/grpc/services.h"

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

// Reflection is gRPC's own service, and anyone may call it.
class ReflectionGuard final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit ReflectionGuard(Intake& intake) : intake_(intake) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* call) override {
    if (!std::string_view(call->method()).starts_with("/grpc.reflection.")) return nullptr;
    return new Watcher(intake_, *call->server_context());
  }

 private:
  struct Watcher final : grpc::experimental::Interceptor {
    Watcher(Intake& intake, grpc::ServerContextBase& context) : intake(intake), context(context) {}

    // The context has no call until the first of these.
    void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
      if (batch->QueryInterceptionHookPoint(
              grpc::experimental::InterceptionHookPoints::POST_RECV_INITIAL_METADATA)) {
        reading.emplace(intake, context, Intake::Sender::kStranger);
      }
      // The reading holds on to the call, which owns this.
      if (batch->QueryInterceptionHookPoint(
              grpc::experimental::InterceptionHookPoints::PRE_SEND_STATUS)) {
        reading.reset();
      }
      batch->Proceed();
    }

    Intake& intake;
    grpc::ServerContextBase& context;
    std::optional<Intake::Reading> reading;
  };

  Intake& intake_;
};

}  // namespace

GrpcServer::GrpcServer(Core& core)
    : intake_(std::make_unique<Intake>(core.models.engine().cpu().memory())),
      event_engine_(std::make_shared<LingeringEngine>()) {}

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const Endpoint& endpoint,
                                                              const Connections& connections,
                                                              Core& core) {
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  std::unique_ptr<GrpcServer> self(new GrpcServer(core));
  for (const auto create : {NewHealthService, NewInferenceService, NewQuernService})
    self->services_.push_back(create(core, *self->intake_));

  grpc::ServerBuilder builder;
  builder.SetEventEngine(self->event_engine_);
  ABSL_ASSIGN_OR_RETURN(const auto credentials, Credentials(endpoint.tls));
  builder.AddListeningPort(endpoint.Address(), credentials, &self->port_);
  if (!endpoint.socket.empty()) {
    ABSL_RETURN_IF_ERROR(endpoint.ClearSocket());
    builder.AddListeningPort("unix:" + endpoint.socket, grpc::InsecureServerCredentials());
  }
  // Otherwise a second daemon would silently take half of the first one's connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  for (const auto& [name, value] : connections.channel_arguments)
    builder.AddChannelArgument(name, value);
  // For what the intake cannot see, such as a message that arrives very slowly. Past this, gRPC
  // ends calls itself.
  constexpr int64_t kMarginBytes = 256 << 20;
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(
      core.models.engine().cpu().memory().limit_bytes() + kMarginBytes));
  builder.SetMaxReceiveMessageSize(static_cast<int>(core.max_request_bytes));
  for (const auto& [name, time] : {std::pair(GRPC_ARG_MAX_CONNECTION_AGE_MS, connections.max_age),
                                   {GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS, connections.grace}}) {
    const int64_t millis = absl::ToInt64Milliseconds(absl::Ceil(time, absl::Milliseconds(1)));
    if (millis > 0) builder.AddChannelArgument(name, static_cast<int>(millis));
  }
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> interceptors;
  interceptors.push_back(std::make_unique<ReflectionGuard>(*self->intake_));
  builder.experimental().SetInterceptorCreators(std::move(interceptors));
  for (const auto& service : self->services_) builder.RegisterService(service.get());
  self->server_ = builder.BuildAndStart();
  if (self->server_ == nullptr) return endpoint.CannotListen("gRPC");
  return self;
}

void GrpcServer::Drain(absl::Time deadline) {
  if (server_ == nullptr || std::exchange(drained_, true)) return;
  DismissClients(*server_, *event_engine_, deadline);
  server_->Shutdown(absl::ToChronoTime(deadline));
}

GrpcServer::~GrpcServer() { Drain(absl::Now()); }

}  // namespace quern::api
