#pragma once

#include <memory>

#include "absl/status/status.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/support/status.h"

namespace quern {
class ModelRegistry;
}

namespace quern::api {

grpc::Status ToGrpc(const absl::Status& status);

std::unique_ptr<grpc::Service> NewInferenceService(ModelRegistry& models);
std::unique_ptr<grpc::Service> NewQuernService(ModelRegistry& models);

}  // namespace quern::api
