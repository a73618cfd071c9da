// The protocol's request and reply, with their tensors kept apart so that nothing copies them
// twice.
#pragma once

#include <vector>

#include "google/protobuf/io/zero_copy_stream.h"
#include "proto/inference.pb.h"
#include "server/api/buffer.h"

namespace quern::api {

// For a message that does not parse.
absl::Status Unreadable();
// What a message takes once it is parsed, if that is enough to count.
absl::StatusOr<Reservation> ReserveParsed(const google::protobuf::Message& message,
                                          int64_t wire_bytes, MemoryBudget& memory);

struct InferMessage {
  // Reads `bytes` of protobuf's wire format. If its tensors do not fit, it still has its fields, so
  // that the refusal can name the request.
  static InferMessage Parse(google::protobuf::io::ZeroCopyInputStream& stream, int64_t bytes,
                            MemoryBudget& memory);

  absl::Status refusal;
  inference::ModelInferRequest fields;
  // These stand for its raw_input_contents. They lie in `fields`, in `buffer`, or in an HTTP body.
  std::vector<std::string_view> raw;
  Buffer buffer;
  Reservation reservation;
};

struct InferReply {
  inference::ModelInferResponse message;
  // Of its raw_output_contents.
  std::vector<Reservation> reservations;
};

}  // namespace quern::api
