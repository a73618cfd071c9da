#include "server/api/grpc/services.h"

#include "grpcpp/impl/server_callback_handlers.h"
#include "grpcpp/support/method_handler.h"

namespace quern::api {

using grpc::internal::RpcMethod;
using grpc::internal::RpcServiceMethod;

const char* Service::NewPath(std::string_view method) {
  return paths_.emplace_back(absl::StrCat("/", name_, "/", method)).c_str();
}

void Service::Add(std::string_view method, Role role,
                  std::function<absl::Status(GrpcCall&)> serve) {
  const char* path = NewPath(method);
  const auto guarded = [this, path, role, serve = std::move(serve)](grpc::ServerContext* context,
                                                                    GrpcCall::Stream* stream) {
    GrpcCall call(core_, intake_, *context, *stream, role);
    absl::Status status = call.Require(role);
    if (status.ok()) status = serve(call);
    if (status.ok()) return grpc::Status::OK;
    core_.failures.Record(call.model().empty()
                              ? absl::StrCat("a gRPC call of ", path)
                              : absl::StrCat("a gRPC call for model '", call.model(), "'"),
                          status);
    return ToGrpc(status);
  };
  using Handler = grpc::internal::TemplatedBidiStreamingHandler<GrpcCall::Stream, false>;
  AddMethod(new RpcServiceMethod(path, RpcMethod::BIDI_STREAMING, new Handler(guarded)));
}

void Service::AddReactor(std::string_view method,
                         std::function<StreamReactor*(grpc::CallbackServerContext*)> create) {
  AddMethod(new RpcServiceMethod(NewPath(method), RpcMethod::BIDI_STREAMING, nullptr));
  using Handler = grpc::internal::CallbackBidiHandler<grpc::ByteBuffer, grpc::ByteBuffer>;
  MarkMethodRawCallback(static_cast<int>(paths_.size()) - 1, new Handler(std::move(create)));
}

absl::Status Service::Respond(GrpcCall& call, const absl::Status& status) {
  const grpc::Slice nothing;
  if (status.ok()) call.Reply(grpc::ByteBuffer(&nothing, 1));
  return status;
}

}  // namespace quern::api
