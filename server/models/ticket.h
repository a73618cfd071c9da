#pragma once

#include "server/models/model.h"

namespace quern {

// Borrows from the message that carried it.
struct InferRequest {
  std::vector<NamedInput> inputs;
  // Empty asks for all.
  std::vector<std::string_view> outputs;
  // As in QueuedRequest.
  uint64_t priority = 0;
  absl::Duration timeout = absl::InfiniteDuration();
  absl::Time deadline = absl::InfiniteFuture();
  std::function<bool()> has_left;
  // From MemoryBudget::ForRequest. It has counted the inputs.
  MemoryBudget* memory = nullptr;
};

// One request on its way through a model, which it keeps loaded.
class Ticket {
 public:
  // Checks it and queues it, and with `may_block` may run it too. One that failed to decode still
  // counts in the statistics.
  Ticket(std::shared_ptr<Model> model, const absl::StatusOr<InferRequest>& request, bool may_block);

  // In the shapes that clients see. Those that a configuration lists are in order of name, as in
  // Triton, and others in the order asked for.
  using Outputs = std::vector<std::pair<const Port*, Output>>;
  // Must be called, once. It waits, hands over the outputs, and counts the outcome.
  absl::Status Finish(absl::FunctionRef<absl::Status(const Model&, Outputs&)> deliver);

 private:
  absl::Status Check(const InferRequest& request);
  absl::Status CheckBatch();
  absl::Status ChooseOutputs(const std::vector<std::string_view>& names);
  absl::StatusOr<Outputs> TakeOutputs();
  void Count(const absl::Status& status);

  const std::shared_ptr<Model> model_;
  std::vector<size_t> wanted_;
  Work work_;
  // Whether it was fit to be queued.
  absl::Status checked_;
};

}  // namespace quern
