#pragma once

#include "grpcpp/server_context.h"
#include "grpcpp/support/sync_stream.h"
#include "server/api/core.h"
#include "server/api/grpc/intake.h"
#include "server/api/grpc/wire.h"

namespace quern::api {

grpc::Status ToGrpc(const absl::Status& status);
Caller CallerOf(const grpc::ServerContextBase& context);
// Empty if the client did not send it.
std::string_view HeaderOf(const grpc::ServerContextBase& context, const char* name);
// Null while tracing is off.
std::shared_ptr<Trace> OpenTrace(const Core& core, const grpc::ServerContextBase& context);
absl::Status CheckAccess(const Core& core, const grpc::ServerContextBase& context, Role role);

// One call, on a thread that may block. gRPC receives no message of it until it is read.
class GrpcCall {
 public:
  using Stream = grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

  GrpcCall(Core& core, Intake& intake, grpc::ServerContext& context, Stream& stream, Role role)
      : core_(core), intake_(intake), context_(context), stream_(stream), role_(role) {}

  Core& core() const { return core_; }
  grpc::ServerContext& context() const { return context_; }
  Caller caller() const { return CallerOf(context_); }
  MemoryBudget& memory() { return memory_; }
  absl::Status Require(Role role) const { return CheckAccess(core_, context_, role); }

  // Waits for start-up to load it, if need be. The log then names it if the call fails.
  void AwaitModel(std::string_view name);
  const std::string& model() const { return model_; }

  // A message is counted until the next is read. False if the client has sent its last.
  absl::StatusOr<bool> ReadNext(google::protobuf::Message& message);
  // These two expect one.
  absl::Status Read(google::protobuf::Message& message);
  absl::Status Read(grpc::ByteBuffer& bytes);
  // That of the last message, for whoever frees it sooner.
  Reservation TakeReservation() { return std::move(message_); }

  // A client that has left shows in `caller`.
  absl::Status Write(const google::protobuf::Message& message);
  // These send the last message, together with the status.
  absl::Status Reply(const google::protobuf::Message& message);
  void Reply(const grpc::ByteBuffer& bytes);

 private:
  absl::StatusOr<bool> Receive(grpc::ByteBuffer& bytes);

  Core& core_;
  Intake& intake_;
  grpc::ServerContext& context_;
  Stream& stream_;
  const Role role_;
  MemoryBudget memory_ = core_.NewRequestMemory();
  Reservation message_;
  std::string model_;
};

}  // namespace quern::api
