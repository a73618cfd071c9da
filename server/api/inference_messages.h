// Translates between the Open Inference Protocol's messages and the models. No transport here.
#pragma once

#include "server/api/core.h"
#include "server/api/infer_message.h"
#include "server/models/servable/ticket.h"

namespace quern::api {

// The parameter that puts a tensor in shared memory.
inline constexpr char kRegionParameter[] = "shared_memory_region";

// One request of a client's, from its message to its replies. The message and its budget must
// outlive it. Destroying it cancels the request, and waits for its end.
class InferCall final : private Receiver {
 public:
  struct Manner {
    // As for Ticket::Submit.
    bool may_block = false;
    // Whether the transport can carry the responses of a decoupled model.
    bool takes_many = false;
    // It may fail the request for a reply that the transport cannot carry, before that counts as a
    // success or changes a sequence.
    std::function<absl::Status(InferReply&)> check;
    // Called on any thread when there is a new answer. It must not call back.
    std::function<void()> on_news = [] {};
  };
  struct Answer {
    absl::Status status;
    // A failure has none, and nor may the end of a decoupled model's responses.
    std::optional<InferReply> reply;
    bool is_final = false;
  };

  InferCall(Core& core, const InferMessage& message, MemoryBudget& memory, Caller caller,
            Manner manner);
  InferCall(const InferCall&) = delete;
  InferCall& operator=(const InferCall&) = delete;
  ~InferCall() override;

  bool is_decoupled() const { return ticket_ && ticket_->model().is_decoupled(); }
  bool HasAnswer() const;
  // It waits for one. None follows the final one.
  Answer Next();
  // For a transport that takes only one.
  absl::StatusOr<InferReply> Finish();

 private:
  // What the request wants done with an output.
  struct Delivery {
    int64_t classes = 0;
    std::optional<SharedMemory::Window> window;
  };

  absl::StatusOr<InferRequest> Decode(Caller caller);
  absl::StatusOr<RequestTerms> DecodeTerms(Caller caller);
  // `raw` counts the blobs that earlier inputs took.
  absl::StatusOr<NamedInput> DecodeInput(
      const inference::ModelInferRequest::InferInputTensor& tensor, size_t& raw);
  absl::StatusOr<std::span<char>> NewCopy(int64_t bytes);
  absl::StatusOr<Delivery> DecodeOutput(
      const inference::ModelInferRequest::InferRequestedOutputTensor& tensor) const;
  absl::Status Deliver(const Port& port, Output& output, InferReply& reply) const;
  absl::Status Receive(InferResponse response) override;
  void End(const absl::Status& status) override;
  bool HasAnswerLocked() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return end_ || !earlier_.empty();
  }

  Core& core_;
  const inference::ModelInferRequest& message_;
  const std::span<const std::string_view> raw_;
  MemoryBudget& memory_;
  const Manner manner_;
  const std::shared_ptr<Trace> trace_;
  // The data of inputs that did not come raw and aligned.
  std::vector<Buffer> copies_;
  std::vector<Delivery> deliveries_;
  std::optional<Ticket> ticket_;
  std::atomic<bool> is_abandoned_ = false;

  mutable absl::Mutex mutex_;
  // The last reply waits for the end, which may yet be a failure.
  std::list<InferReply> earlier_ ABSL_GUARDED_BY(mutex_);
  std::optional<InferReply> last_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> end_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern::api
