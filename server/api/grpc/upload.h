#pragma once

#include "grpcpp/support/sync_stream.h"
#include "proto/service.grpc.pb.h"
#include "server/models/model_registry.h"

namespace quern::api {

using UploadStream = grpc::ServerReaderWriter<v1::UploadModelResponse, v1::UploadModelRequest>;

// Serves one call of UploadModel.
absl::Status Upload(ModelRegistry& models, UploadStream& stream, const Observer& observer);

}  // namespace quern::api
