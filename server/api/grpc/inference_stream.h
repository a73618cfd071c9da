#pragma once

#include "server/api/grpc/services.h"

namespace quern::api {

// Serves one call of ModelStreamInfer, and then deletes itself. Its requests queue together, so
// they can share a batch, and are answered in order.
StreamReactor* NewInferenceStream(Core& core, Intake& intake, grpc::CallbackServerContext& context);

}  // namespace quern::api
