#include "server/api/grpc/grpc_call.h"

#include <algorithm>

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

Caller CallerOf(const grpc::ServerContextBase& context) {
  const auto deadline = context.deadline();
  return {[&context] { return context.IsCancelled(); }, deadline == decltype(deadline)::max()
                                                            ? absl::InfiniteFuture()
                                                            : absl::FromChrono(deadline)};
}

std::string_view HeaderOf(const grpc::ServerContextBase& context, const char* name) {
  const auto found = context.client_metadata().find(name);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

std::shared_ptr<Trace> OpenTrace(const Core& core, const grpc::ServerContextBase& context) {
  return core.tracer.Open(Trace::Transport::kGrpc,
                          [&](const char* name) { return std::string(HeaderOf(context, name)); });
}

absl::Status CheckAccess(const Core& core, const grpc::ServerContextBase& context, Role role) {
  Arrival arrival;
  // It matters only to administration, and inference should not pay for it.
  if (role == Role::kAdministrator) {
    const grpc::string_ref authority = context.ExperimentalGetAuthority();
    const auto is_sent = [&](const char* name) { return context.client_metadata().contains(name); };
    arrival = {.on_unix_socket = context.peer().starts_with("unix"),
               .has_proxy_header = std::ranges::any_of(Arrival::kProxyHeaders, is_sent),
               .authority = {authority.data(), authority.size()}};
  }
  return core.access.Check(role, HeaderOf(context, "authorization"), arrival);
}

void GrpcCall::AwaitModel(std::string_view name) {
  model_ = name;
  core_.AwaitModel(name, caller(), memory_.request_bytes());
}

absl::StatusOr<bool> GrpcCall::Receive(grpc::ByteBuffer& bytes) {
  const Intake::Reading reading(
      intake_, context_,
      role_ == Role::kAnyone ? Intake::Sender::kStranger : Intake::Sender::kCall);
  const bool received = stream_.Read(&bytes);
  ABSL_RETURN_IF_ERROR(reading.refusal());
  if (!received && context_.IsCancelled()) return absl::CancelledError("cancelled");
  return received;
}

absl::Status GrpcCall::Read(grpc::ByteBuffer& bytes) {
  ABSL_ASSIGN_OR_RETURN(const bool received, Receive(bytes));
  return received ? absl::OkStatus() : Unreadable();
}

absl::StatusOr<bool> GrpcCall::ReadNext(google::protobuf::Message& message) {
  grpc::ByteBuffer bytes;
  ABSL_ASSIGN_OR_RETURN(const bool received, Receive(bytes));
  if (!received) return false;
  message_.reset();
  ABSL_ASSIGN_OR_RETURN(message_, Decode(bytes, message, memory_));
  return true;
}

absl::Status GrpcCall::Read(google::protobuf::Message& message) {
  ABSL_ASSIGN_OR_RETURN(const bool received, ReadNext(message));
  return received ? absl::OkStatus() : Unreadable();
}

absl::Status GrpcCall::Write(const google::protobuf::Message& message) {
  ABSL_ASSIGN_OR_RETURN(const grpc::ByteBuffer bytes, Encode(message));
  stream_.Write(bytes);
  return absl::OkStatus();
}

absl::Status GrpcCall::Reply(const google::protobuf::Message& message) {
  ABSL_ASSIGN_OR_RETURN(const grpc::ByteBuffer bytes, Encode(message));
  Reply(bytes);
  return absl::OkStatus();
}

void GrpcCall::Reply(const grpc::ByteBuffer& bytes) { stream_.WriteLast(bytes, {}); }

}  // namespace quern::api
