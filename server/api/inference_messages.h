// Translates between the Open Inference Protocol's messages and the models. No transport here.
#pragma once

#include "server/api/core.h"
#include "server/api/infer_message.h"
#include "server/models/ticket.h"

namespace quern::api {

// The parameter that puts a tensor in shared memory.
inline constexpr char kRegionParameter[] = "shared_memory_region";

// As Ticket, for a message. That and its budget must outlive it.
class InferCall {
 public:
  InferCall(Core& core, const InferMessage& message, MemoryBudget& memory, Caller caller,
            bool may_block);
  absl::StatusOr<InferReply> Finish();

 private:
  // What the request wants done with an output.
  struct Delivery {
    int64_t classes = 0;
    std::optional<SharedMemory::Window> window;
  };

  absl::StatusOr<InferRequest> Decode(Caller caller);
  // `raw` counts the blobs that earlier inputs took.
  absl::StatusOr<NamedInput> DecodeInput(
      const inference::ModelInferRequest::InferInputTensor& tensor, size_t& raw);
  absl::StatusOr<std::span<char>> NewCopy(int64_t bytes);
  absl::StatusOr<Delivery> DecodeOutput(
      const inference::ModelInferRequest::InferRequestedOutputTensor& tensor) const;
  absl::Status Deliver(const Port& port, Output& output, InferReply& reply) const;

  Core& core_;
  const inference::ModelInferRequest& message_;
  const std::span<const std::string_view> raw_;
  MemoryBudget& memory_;
  // The data of inputs that did not come raw and aligned.
  std::vector<Buffer> copies_;
  std::vector<Delivery> deliveries_;
  absl::Status model_found_;
  std::optional<Ticket> ticket_;
};

}  // namespace quern::api
