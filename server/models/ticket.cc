#include "server/models/ticket.h"

#include <algorithm>

#include "absl/time/clock.h"

namespace quern {

Ticket::Ticket(std::shared_ptr<Model> model, const absl::StatusOr<InferRequest>& request,
               bool may_block)
    : model_(std::move(model)) {
  work_.arrival = absl::Now();
  checked_ = request.ok() ? Check(*request) : request.status();
  if (!checked_.ok()) return;
  work_.priority = request->priority;
  work_.timeout = request->timeout;
  work_.deadline = request->deadline;
  work_.has_left = request->has_left;
  work_.memory = request->memory;
  {
    const absl::MutexLock lock(model_->mutex_);
    ++model_->statistics_.pending;
  }
  model_->scheduler_->Submit(*model_->line_, work_, may_block);
}

absl::Status Ticket::Check(const InferRequest& request) {
  ABSL_ASSIGN_OR_RETURN(work_.inputs, model_->ports().Admit(request.inputs));
  for (const NamedInput& input : request.inputs) work_.input_bytes += std::ssize(input.data);
  ABSL_RETURN_IF_ERROR(CheckBatch());
  return ChooseOutputs(request.outputs);
}

absl::Status Ticket::CheckBatch() {
  const int64_t most = model_->config().max_batch_size();
  bool is_first = true;
  for (size_t i = 0; most > 0 && i < work_.inputs.data.size(); ++i) {
    const Dims& shape = work_.inputs.signature[i];
    // Requests share a batch only if they leave out the same inputs, and agree on every rank.
    work_.sample_extents.push_back(std::ssize(shape));
    if (work_.inputs.data[i] == nullptr) continue;
    if (is_first ? shape[0] > most : shape[0] != work_.samples) {
      return InvalidArgument("input '", model_->ports().inputs[i].name, "': expected a batch of ",
                             is_first ? absl::StrCat("at most ", most)
                                      : absl::StrCat(work_.samples, ", like the other inputs"),
                             ", got ", shape[0]);
    }
    is_first = false;
    work_.samples = shape[0];
    if (model_->ports().inputs[i].is_ragged) continue;
    work_.sample_extents.insert(work_.sample_extents.end(), shape.begin() + 1, shape.end());
  }
  return absl::OkStatus();
}

absl::Status Ticket::ChooseOutputs(const std::vector<std::string_view>& names) {
  const std::vector<Port>& ports = model_->ports().outputs;
  for (std::string_view name : names) {
    ABSL_ASSIGN_OR_RETURN(const size_t index, FindPort(ports, name, "output"));
    if (std::ranges::count(wanted_, index) != 0)
      return InvalidArgument("output '", name, "' is asked for twice");
    wanted_.push_back(index);
  }
  for (size_t i = 0; names.empty() && i < ports.size(); ++i) wanted_.push_back(i);
  if (!model_->config().output().empty())
    std::ranges::sort(wanted_, {}, [&](size_t i) -> const std::string& { return ports[i].name; });
  return absl::OkStatus();
}

absl::StatusOr<Ticket::Outputs> Ticket::TakeOutputs() {
  ABSL_RETURN_IF_ERROR(checked_);
  model_->scheduler_->Wait(*model_->line_, work_);
  ABSL_RETURN_IF_ERROR(work_.refusal).SetPrepend() << "model '" << model_->name() << "': ";
  ABSL_RETURN_IF_ERROR(work_.outputs.status());
  Outputs outputs;
  outputs.reserve(wanted_.size());
  for (size_t index : wanted_) {
    const Port& port = model_->ports().outputs[index];
    Output& output = (*work_.outputs)[index];
    ABSL_ASSIGN_OR_RETURN(output.type.shape, port.Present(output.type.shape));
    outputs.emplace_back(&port, std::move(output));
  }
  return outputs;
}

absl::Status Ticket::Finish(absl::FunctionRef<absl::Status(const Model&, Outputs&)> deliver) {
  absl::StatusOr<Outputs> outputs = TakeOutputs();
  const absl::Time computed = absl::Now();
  absl::Status status = outputs.ok() ? deliver(*model_, *outputs) : outputs.status();
  work_.times.delivering += absl::Now() - computed;
  Count(status);
  return status;
}

void Ticket::Count(const absl::Status& status) {
  const absl::Time now = absl::Now();
  const absl::MutexLock lock(model_->mutex_);
  Statistics& statistics = model_->statistics_;
  if (!work_.refusal.ok()) --statistics.pending;
  if (!status.ok()) {
    ++statistics.failures[absl::IsCancelled(status)              ? Statistics::kCancelled
                          : !work_.refusal.ok()                  ? Statistics::kRejected
                          : checked_.ok() && !work_.outputs.ok() ? Statistics::kBackend
                                                                 : Statistics::kOther];
    statistics.failing += now - work_.arrival;
    return;
  }
  ++statistics.successes;
  statistics.samples += work_.samples;
  statistics.last_request = now;
  statistics.total.Add(now - work_.arrival);
  statistics.queueing.Add(work_.start - work_.arrival);
  statistics.times += work_.times;
}

}  // namespace quern
