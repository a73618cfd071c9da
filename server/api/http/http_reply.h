#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/api/infer_message.h"

namespace quern::api {

struct HttpReply {
  static HttpReply Error(const absl::Status& status);
  // With the names of the .proto file, and numbers as numbers.
  static HttpReply Json(const google::protobuf::Message& message);
  // Reserves what a reply will take as JSON, and fails if JSON cannot hold it. The next two need
  // that. The request says which outputs follow the JSON in binary.
  static absl::Status PrepareJson(const inference::ModelInferRequest& request, MemoryBudget& memory,
                                  InferReply& inferred);
  static HttpReply Inferred(const inference::ModelInferRequest& request, InferReply inferred);
  // One flat object, without shapes or types.
  static HttpReply Generated(InferReply inferred);

  int status = 200;
  std::string body;
  // What follows the body.
  std::vector<std::string> binary;
  std::vector<Reservation> reservations;
  // Set for a stream of server-sent events, in place of a body. It waits for the next one's data.
  std::function<std::optional<std::string>()> next_event;
};

}  // namespace quern::api
