#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "proto/inference.pb.h"
#include "server/engine/device/memory.h"

namespace quern::api {

struct HttpReply {
  static HttpReply Error(const absl::Status& status);
  // With the names of the .proto file, and numbers as numbers.
  static HttpReply Json(const google::protobuf::Message& message);
  // The request says which outputs follow the JSON in binary.
  static absl::StatusOr<HttpReply> Inferred(const inference::ModelInferRequest& request,
                                            const inference::ModelInferResponse& response,
                                            MemoryBudget& memory);

  int status = 200;
  std::string body;
  // Set if binary data follows.
  std::optional<size_t> json_bytes;
};

}  // namespace quern::api
