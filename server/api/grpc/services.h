#pragma once

#include <memory>

#include "grpcpp/impl/service_type.h"
#include "grpcpp/server_context.h"
#include "server/api/core.h"

namespace quern::api {

grpc::Status ToGrpc(const absl::Status& status);
Caller CallerOf(const grpc::ServerContextBase& context);
absl::Status CheckAccess(const Core& core, const grpc::ServerContextBase& context, Role role);

// Runs `body` if the caller may. A failure is logged, with the model's name if there is one.
grpc::Status Guarded(const Core& core, const grpc::ServerContext* context, Role role,
                     absl::FunctionRef<absl::Status()> body, std::string_view model = "");

// The same where `body` gives the response, or a StatusOr of it.
template <typename Response, typename Body>
grpc::Status Guarded(const Core& core, const grpc::ServerContext* context, Role role,
                     Response* response, Body body, std::string_view model = "") {
  const auto respond = [&] {
    absl::StatusOr<Response> answer = body();
    if (answer.ok()) response->Swap(&*answer);
    return answer.status();
  };
  return Guarded(core, context, role, respond, model);
}

// The same where `body` needs a model, for which it may have to wait.
template <typename Response, typename Body>
grpc::Status GuardedWithModel(const Core& core, const grpc::ServerContext* context, Role role,
                              std::string_view model, Response* response, Body body) {
  const auto once_loaded = [&] {
    core.AwaitModel(model, CallerOf(*context));
    return body();
  };
  return Guarded(core, context, role, response, once_loaded, model);
}

std::unique_ptr<grpc::Service> NewInferenceService(Core& core);
std::unique_ptr<grpc::Service> NewQuernService(Core& core);

}  // namespace quern::api
