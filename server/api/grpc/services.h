#pragma once

#include <deque>
#include <memory>

#include "grpcpp/impl/service_type.h"
#include "grpcpp/support/server_callback.h"
#include "server/api/grpc/grpc_call.h"

namespace quern::api {

using StreamReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// gRPC's generated services receive a whole message before any of Quern's code sees the call. This
// one declares every method as a stream of bytes, which is the same on the wire, so that it can
// check the caller first and count the message.
class Service final : public grpc::Service {
 public:
  // `name` has its package.
  Service(std::string name, Core& core, Intake& intake)
      : name_(std::move(name)), core_(core), intake_(intake) {}

  // It runs only if the caller has the role. A failure is logged.
  void Add(std::string_view method, Role role, std::function<absl::Status(GrpcCall&)> serve);

  // For a method with one request and one last response. `answer` takes the call and the request,
  // and gives the response or a StatusOr of it.
  template <typename Request, typename Answer>
  void AddUnary(std::string_view method, Role role, Answer answer) {
    Add(method, role, [answer](GrpcCall& call) -> absl::Status {
      Request request;
      ABSL_RETURN_IF_ERROR(call.Read(request));
      return Respond(call, answer(call, std::as_const(request)));
    });
  }

  // For a stream that must not hold a thread. It checks its caller itself.
  void AddReactor(std::string_view method,
                  std::function<StreamReactor*(grpc::CallbackServerContext*)> create);

 private:
  static absl::Status Respond(GrpcCall& call, const google::protobuf::Message& response) {
    return call.Reply(response);
  }
  template <typename Response>
  static absl::Status Respond(GrpcCall& call, const absl::StatusOr<Response>& response) {
    return response.ok() ? call.Reply(*response) : response.status();
  }
  // For a response with no fields.
  static absl::Status Respond(GrpcCall& call, const absl::Status& status);

  const char* NewPath(std::string_view method);

  const std::string name_;
  Core& core_;
  Intake& intake_;
  // gRPC keeps their addresses.
  std::deque<std::string> paths_;
};

std::unique_ptr<Service> NewHealthService(Core& core, Intake& intake);
std::unique_ptr<Service> NewInferenceService(Core& core, Intake& intake);
std::unique_ptr<Service> NewQuernService(Core& core, Intake& intake);

}  // namespace quern::api
