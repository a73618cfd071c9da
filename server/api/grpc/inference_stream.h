#pragma once

#include "grpcpp/server_context.h"
#include "grpcpp/support/server_callback.h"
#include "server/api/core.h"

namespace quern::api {

using StreamReactor =
    grpc::ServerBidiReactor<inference::ModelInferRequest, inference::ModelStreamInferResponse>;

// Serves one call of ModelStreamInfer, and then deletes itself. Its requests queue together, so
// they can share a batch, and are answered in order.
StreamReactor* NewInferenceStream(Core& core, grpc::CallbackServerContext& context);

}  // namespace quern::api
