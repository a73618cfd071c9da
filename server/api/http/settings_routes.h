// The routes of the log's and the traces' settings. Each takes a JSON object of changes.
#pragma once

#include "server/api/core.h"
#include "server/api/http/http_reply.h"

namespace quern::api {

absl::StatusOr<HttpReply> ServeLogSettings(std::string_view json);
// An empty name means every model.
absl::StatusOr<HttpReply> ServeTraceSettings(Core& core, const std::string& model,
                                             std::string_view json);

}  // namespace quern::api
