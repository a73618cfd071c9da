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
};

// NOT_FOUND if there is no such route.
absl::StatusOr<Role> RoleForRoute(std::string_view method, std::string_view path);
// The caller must have that role.
HttpReply ServeRoute(Core& core, const HttpRequest& request);

}  // namespace quern::api
