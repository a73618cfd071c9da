#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "server/api/infer_message.h"

namespace quern::api {

struct HttpReply {
  static HttpReply Error(const absl::Status& status);
  // With the names of the .proto file, and numbers as numbers.
  static HttpReply Json(const google::protobuf::Message& message);
  // The request says which outputs follow the JSON in binary.
  static absl::StatusOr<HttpReply> Inferred(const inference::ModelInferRequest& request,
                                            InferReply inferred, MemoryBudget& memory);

  int status = 200;
  std::string body;
  // What follows the body.
  std::vector<std::string> binary;
  std::vector<Reservation> reservations;
};

}  // namespace quern::api
