#include "server/api/grpc/services.h"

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

absl::Status CheckAccess(const Core& core, const grpc::ServerContextBase& context, Role role) {
  const auto& metadata = context.client_metadata();
  const auto found = metadata.find("authorization");
  const grpc::string_ref token = found != metadata.end() ? found->second : "";
  Arrival arrival;
  // It matters only to administration, and inference should not pay for it.
  if (role == Role::kAdministrator) {
    const grpc::string_ref authority = context.ExperimentalGetAuthority();
    const auto is_sent = [&](const char* name) { return metadata.contains(name); };
    arrival = {.on_unix_socket = context.peer().starts_with("unix"),
               .has_proxy_header = std::ranges::any_of(Arrival::kProxyHeaders, is_sent),
               .authority = {authority.data(), authority.size()}};
  }
  return core.access.Check(role, {token.data(), token.size()}, arrival);
}

grpc::Status Guarded(const Core& core, const grpc::ServerContext* context, Role role,
                     absl::FunctionRef<absl::Status()> body, std::string_view model) {
  absl::Status status = CheckAccess(core, *context, role);
  if (status.ok()) status = body();
  if (status.ok()) return grpc::Status::OK;
  core.failures.Record(
      model.empty() ? "a gRPC call" : absl::StrCat("a gRPC call for model '", model, "'"), status);
  return ToGrpc(status);
}

}  // namespace quern::api
