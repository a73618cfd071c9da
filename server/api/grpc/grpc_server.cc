#include "server/api/grpc/grpc_server.h"

#include <utility>

#include "absl/time/clock.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/support/server_interceptor.h"
#include "server/api/grpc/services.h"
#include "server/api/readiness_monitor.h"
#include "server/api/sockets.h"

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

// gRPC refuses a message that it cannot decode before any service sees the call.
class UnreadableMessageLog final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit UnreadableMessageLog(FailureLog& log) : log_(log) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* call) override {
    // In a stream, no message is also how the client ends its side.
    if (call->type() != grpc::experimental::ServerRpcInfo::Type::UNARY) return nullptr;
    return new Watcher(log_, call->method());
  }

 private:
  struct Watcher final : grpc::experimental::Interceptor {
    Watcher(FailureLog& log, const char* method) : log(log), method(method) {}

    void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
      if (batch->QueryInterceptionHookPoint(
              grpc::experimental::InterceptionHookPoints::POST_RECV_MESSAGE) &&
          batch->GetRecvMessage() == nullptr) {
        log.Record(absl::StrCat("a gRPC call of ", method),
                   absl::InternalError("its message is not the protobuf that the call takes"));
      }
      batch->Proceed();
    }

    FailureLog& log;
    const char* method;
  };

  FailureLog& log_;
};

}  // namespace

GrpcServer::GrpcServer(ReadinessMonitor& readiness) : readiness_(readiness) {}

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const Endpoint& endpoint,
                                                              const ConnectionAge& age, Core& core,
                                                              ReadinessMonitor& readiness) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  std::unique_ptr<GrpcServer> self(new GrpcServer(readiness));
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
  for (const auto& [name, time] : {std::pair(GRPC_ARG_MAX_CONNECTION_AGE_MS, age.limit),
                                   {GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS, age.grace}}) {
    const int64_t millis = absl::ToInt64Milliseconds(absl::Ceil(time, absl::Milliseconds(1)));
    if (millis > 0) builder.AddChannelArgument(name, static_cast<int>(millis));
  }
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> interceptors;
  interceptors.push_back(std::make_unique<UnreadableMessageLog>(core.failures));
  builder.experimental().SetInterceptorCreators(std::move(interceptors));
  for (const auto& service : self->services_) builder.RegisterService(service.get());
  self->server_ = builder.BuildAndStart();
  if (self->server_ == nullptr) return endpoint.CannotListen("gRPC");
  readiness.Listen([health = self->server_->GetHealthCheckService()](bool ready) {
    health->SetServingStatus(ready);
  });
  return self;
}

void GrpcServer::Drain(absl::Time deadline) {
  if (server_ == nullptr || std::exchange(drained_, true)) return;
  readiness_.Listen(nullptr);
  server_->GetHealthCheckService()->Shutdown();
  // Long enough for a connection that has just opened to bring its call.
  constexpr absl::Duration kLinger = absl::Milliseconds(500);
  StopListening(port_, std::min(deadline, absl::Now() + kLinger));
  server_->Shutdown(absl::ToChronoTime(deadline));
}

GrpcServer::~GrpcServer() { Drain(absl::Now()); }

}  // namespace quern::api
