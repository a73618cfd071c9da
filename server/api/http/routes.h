// The REST form of the protocol. No transport here.
#pragma once

#include "server/api/core.h"
#include "server/api/http/http_reply.h"

namespace quern::api {

struct HttpRequest {
  std::string_view method, path, body;
  // Empty if absent: the query's "shapes", and the Inference-Header-Content-Length.
  std::string shapes, json_bytes;
  Caller caller;
  // It has counted the body.
  MemoryBudget& memory;
};

// NOT_FOUND if there is no such route.
absl::StatusOr<Role> RoleForRoute(std::string_view method, std::string_view path);
// Returns once start-up has loaded the model that the route needs, if it needs one.
void AwaitModelOfRoute(const Core& core, std::string_view method, std::string_view path,
                       const Caller& caller);
// Logs why a request failed, and gives the reply that says so.
HttpReply Refuse(const Core& core, std::string_view method, std::string_view path,
                 const absl::Status& status);
// The caller must have the route's role.
HttpReply ServeRoute(Core& core, const HttpRequest& request);

}  // namespace quern::api
