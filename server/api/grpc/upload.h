#pragma once

#include "server/api/grpc/grpc_call.h"

namespace quern::api {

// Serves one call of UploadModel.
absl::Status Upload(GrpcCall& call, const Observer& observer);

}  // namespace quern::api
