// Translates between the Open Inference Protocol's messages and the models. No transport here.
#pragma once

#include <list>

#include "server/api/core.h"
#include "server/models/ticket.h"

namespace quern::api {

// The parameter that puts a tensor in shared memory.
inline constexpr char kRegionParameter[] = "shared_memory_region";

// As Ticket, for a message, which must outlive it.
class InferCall {
 public:
  InferCall(Core& core, const inference::ModelInferRequest& message, Caller caller, bool may_block);
  absl::StatusOr<inference::ModelInferResponse> Finish();

 private:
  // What the request wants done with an output.
  struct Delivery {
    int64_t classes = 0;
    std::optional<SharedMemory::Window> window;
  };

  absl::StatusOr<InferRequest> Decode(Caller caller);
  // `raw` counts the blobs that earlier inputs took, and `copies` the memory.
  absl::StatusOr<NamedInput> DecodeInput(
      const inference::ModelInferRequest::InferInputTensor& tensor, int& raw,
      std::vector<Reservation>& copies);
  absl::StatusOr<Delivery> DecodeOutput(
      const inference::ModelInferRequest::InferRequestedOutputTensor& tensor) const;
  absl::Status Deliver(const Port& port, Output& output,
                       inference::ModelInferResponse& response) const;

  Core& core_;
  const inference::ModelInferRequest& message_;
  // The data of inputs that did not come raw.
  std::list<std::string> converted_;
  std::vector<Delivery> deliveries_;
  absl::Status model_found_;
  std::optional<Ticket> ticket_;
};

}  // namespace quern::api
