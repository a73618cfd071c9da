// Messages to and from gRPC's buffers, with no more copies of a tensor than one on the way in.
#pragma once

#include "grpcpp/support/byte_buffer.h"
#include "server/api/infer_message.h"

namespace quern::api {

// These two free the buffer as they go, so a large message is never held twice.
InferMessage DecodeInferMessage(grpc::ByteBuffer& buffer, MemoryBudget& memory);
absl::StatusOr<Reservation> Decode(grpc::ByteBuffer& buffer, google::protobuf::Message& message,
                                   MemoryBudget& memory);

absl::StatusOr<grpc::ByteBuffer> Encode(const google::protobuf::Message& message);
// The buffer takes over the large tensors, which stay counted until they have been sent.
grpc::ByteBuffer Encode(InferReply reply);
// As a ModelStreamInferResponse.
grpc::ByteBuffer EncodeForStream(InferReply reply, std::string_view error);

}  // namespace quern::api
