#pragma once

#include "server/models/servable/model.h"
#include "server/models/servable/sequence_state.h"

namespace quern {

struct Sequence;

// One request on its way through a model, which it keeps loaded. It must live until the receiver
// has heard its end, and so must all that the request borrows.
class Ticket final : public Scheduler::Job {
 public:
  // By the position of their port. A Python model may leave some out.
  using Results = std::vector<std::optional<Output>>;

  Ticket(std::shared_ptr<Model> model, Receiver& receiver)
      : model_(std::move(model)), receiver_(receiver) {}

  // Checks it and queues it, and with `may_block` may run it too. One that failed to decode still
  // counts in the statistics.
  void Submit(absl::StatusOr<InferRequest> request, bool may_block);
  const Model& model() const { return *model_; }
  const std::shared_ptr<Model>& shared_model() const { return model_; }

  // The rest is for the model.

  // It no longer waits.
  void Begin();
  // Passes a response on, unless the request has failed. If that fails, so has the request.
  void Respond(Results given, std::string parameters = "", bool is_last = true);
  // The first failure counts.
  void Fail(const absl::Status& status) { outcome_.Update(status); }
  bool has_failed() const { return !outcome_.ok(); }
  bool is_cancelled() const { return absl::IsCancelled(outcome_); }
  // Ends the request, with `results` as its response if they are set.
  void Done() override;
  // After Hold, the request ends only once both Done and Release have been called.
  void Hold() { ++holds_; }
  void Release();

  RequestTerms terms;
  // In the order of the ports.
  Program::Inputs inputs;
  // The ports of the outputs that it asks for.
  std::vector<size_t> wanted;
  std::optional<Results> results;
  // When it had the device.
  absl::Time start;
  RunTimes times;
  // Set while it is the step of its sequence that is running.
  Sequence* sequence = nullptr;

 private:
  friend class Sequences;

  absl::Status Check(const InferRequest& request);
  absl::Status MeasureBatch();
  absl::Status ChooseOutputs(const std::vector<std::string_view>& names);
  void StartStep(bool may_block);
  absl::Status Deliver(Results given, std::string parameters, bool is_last);
  void LeaveSequence(const absl::Status& status);
  void Count(const absl::Status& status);
  void AddToTrace(const absl::Status& status) const;

  const std::shared_ptr<Model> model_;
  Receiver& receiver_;
  SequenceState::Step step_;
  std::atomic<int> holds_ = 1;
  absl::Status outcome_;
  uint64_t parent_visit_id_ = 0;
  bool is_pending_ = false;
  // Whether a failure would be the model's, and not the request's or the receiver's.
  bool is_with_model_ = false;
};

// Runs a request to its first response, and abandons any more. That is empty if there was none.
absl::StatusOr<InferResponse> InferAndWait(std::shared_ptr<Model> model, InferRequest request);

}  // namespace quern
