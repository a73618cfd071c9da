#include "server/models/servable/ticket.h"

#include <algorithm>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "server/models/servable/sequences.h"
#include "server/tracing/trace.h"

namespace quern {

void Ticket::Submit(absl::StatusOr<InferRequest> request, bool may_block) {
  start = arrival = absl::Now();
  Fail(request.ok() ? Check(*request) : request.status());
  if (has_failed()) return Done();
  is_with_model_ = true;
  if (terms.trial_instance) return model_->Start(*this, may_block);
  {
    const absl::MutexLock lock(model_->statistics_mutex_);
    ++model_->statistics_.pending;
    is_pending_ = true;
  }
  model_->sequences() ? model_->sequences()->Enter(*this, may_block)
                      : model_->Start(*this, may_block);
}

absl::Status Ticket::Check(const InferRequest& request) {
  terms = request.terms;
  if (terms.trace != nullptr) parent_visit_id_ = std::exchange(terms.visit_id, Trace::NewVisitId());
  std::tie(priority, timeout, deadline, has_left) =
      std::tie(terms.priority, terms.timeout, terms.deadline, terms.has_left);
  const auto sender = terms.trial_instance ? Ports::Sender::kDaemon : Ports::Sender::kClient;
  const bool is_step = model_->sequences() != nullptr && !terms.trial_instance;
  if (is_step && !terms.sequence.has_id()) {
    return InvalidArgument(
        "model '", model_->name(),
        "' keeps a state for each sequence, so a request needs a sequence_id other than 0");
  }
  ABSL_ASSIGN_OR_RETURN(inputs, model_->ports().Admit(request.inputs, sender));
  for (const NamedInput& input : request.inputs) input_bytes += std::ssize(input.data);
  ABSL_RETURN_IF_ERROR(MeasureBatch());
  if (is_step && samples != 1)
    return InvalidArgument("a step of a sequence must have a batch of 1, got ", samples);
  if (model_->sequences() != nullptr && !is_step) {
    terms.sequence = {.starts = true, .ends = true};
    ABSL_RETURN_IF_ERROR(model_->sequences()->state().Supply(terms, {}, inputs, step_));
  }
  return ChooseOutputs(request.outputs);
}

absl::Status Ticket::MeasureBatch() {
  const int64_t most = model_->config().max_batch_size();
  bool is_first = true;
  sample_extents.clear();
  for (size_t i = 0; most > 0 && i < inputs.data.size(); ++i) {
    const Dims& shape = inputs.signature[i];
    // Requests share a batch only if they leave out the same inputs, and agree on every rank.
    sample_extents.push_back(std::ssize(shape));
    if (inputs.data[i] == nullptr) continue;
    if (is_first ? shape[0] > most : shape[0] != samples) {
      return InvalidArgument("input '", model_->ports().inputs[i].name, "': expected a batch of ",
                             is_first ? absl::StrCat("at most ", most)
                                      : absl::StrCat(samples, ", like the other inputs"),
                             ", got ", shape[0]);
    }
    is_first = false;
    samples = shape[0];
    if (model_->ports().inputs[i].is_ragged) continue;
    sample_extents.insert(sample_extents.end(), shape.begin() + 1, shape.end());
  }
  return absl::OkStatus();
}

absl::Status Ticket::ChooseOutputs(const std::vector<std::string_view>& names) {
  const std::vector<Port>& ports = model_->ports().outputs;
  for (std::string_view name : names) {
    ABSL_ASSIGN_OR_RETURN(const size_t index, FindPort(ports, name, "output"));
    if (ports[index].visibility == Port::Visibility::kHidden)
      return InvalidArgument("output '", name,
                             "' is a state, which the configuration does not list under output");
    if (std::ranges::count(wanted, index) != 0)
      return InvalidArgument("output '", name, "' is asked for twice");
    wanted.push_back(index);
  }
  for (size_t i = 0; names.empty() && i < ports.size(); ++i) {
    if (ports[i].is_shown()) wanted.push_back(i);
  }
  if (!model_->config().output().empty())
    std::ranges::sort(wanted, {}, [&](size_t i) -> const std::string& { return ports[i].name; });
  return absl::OkStatus();
}

void Ticket::StartStep(bool may_block) {
  const SequenceState& state = model_->sequences()->state();
  absl::Status status = state.Supply(terms, sequence->values, inputs, step_);
  if (status.ok()) status = MeasureBatch();
  if (!status.ok()) {
    is_with_model_ = false;
    Fail(status);
    return Done();
  }
  const SequenceState::Footprint footprint = SequenceState::FootprintOf(step_.values);
  input_bytes += footprint.host_bytes + footprint.accelerator_bytes;
  model_->Start(*this, may_block);
}

void Ticket::Begin() {
  start = absl::Now();
  const absl::MutexLock lock(model_->statistics_mutex_);
  if (std::exchange(is_pending_, false)) --model_->statistics_.pending;
}

void Ticket::Respond(Results given, std::string parameters, bool is_last) {
  if (has_failed()) return;
  const absl::Time computed = absl::Now();
  Fail(Deliver(std::move(given), std::move(parameters), is_last));
  is_with_model_ = !has_failed();
  times.delivering += absl::Now() - computed;
}

absl::Status Ticket::Deliver(Results given, std::string parameters, bool is_last) {
  InferResponse response{.parameters = std::move(parameters), .is_last = is_last};
  response.outputs.reserve(wanted.size());
  int64_t bytes = 0;
  for (size_t index : wanted) {
    if (!given[index]) continue;
    const Port& port = model_->ports().outputs[index];
    Output& output = *given[index];
    if (output.growing) {
      ABSL_ASSIGN_OR_RETURN(output, output.Copy(*terms.memory, port.name));
    }
    ABSL_ASSIGN_OR_RETURN(output.type.shape, port.Present(output.type.shape));
    bytes += std::ssize(output.data);
    response.outputs.emplace_back(&port, std::move(output));
  }
  if (bytes <= kMaxResponseBytes) return receiver_.Receive(std::move(response));
  return absl::ResourceExhaustedError(absl::StrCat("the outputs take ", FormatBytes(bytes),
                                                   ", and a reply holds ",
                                                   FormatBytes(kMaxResponseBytes)));
}

void Ticket::Done() {
  if (results && sequence != nullptr) {
    // A caller that has left takes the step to have failed.
    Fail(has_left() ? absl::CancelledError("cancelled")
                    : model_->sequences()->Capture(*this, *results, step_));
  }
  if (results) Respond(*std::exchange(results, std::nullopt));
  // A decoupled model may answer a step only after it has seen later ones.
  if (model_->is_decoupled() && holds_ > 1) LeaveSequence(absl::OkStatus());
  Release();
}

void Ticket::Release() {
  if (--holds_ > 0) return;
  const absl::Status status =
      refusal.ok() ? outcome_
                   : absl::Status(refusal.code(), absl::StrCat("model '", model_->name(),
                                                               "': ", refusal.message()));
  if (!terms.trial_instance) Count(status);
  if (terms.trace != nullptr) AddToTrace(status);
  LeaveSequence(status);
  receiver_.End(status);
}

void Ticket::LeaveSequence(const absl::Status& status) {
  if (sequence == nullptr) return;
  // The next step can extend a state in place only if nothing else holds a longer one.
  inputs.states.clear();
  model_->sequences()->Leave(*this, std::exchange(step_, {}).values, status);
}

void Ticket::Count(const absl::Status& status) {
  const absl::Time now = absl::Now();
  const absl::MutexLock lock(model_->statistics_mutex_);
  Statistics& statistics = model_->statistics_;
  if (is_pending_) --statistics.pending;
  if (!status.ok()) {
    ++statistics.failures[absl::IsCancelled(status) ? Statistics::kCancelled
                          : !refusal.ok()           ? Statistics::kRejected
                          : is_with_model_          ? Statistics::kBackend
                                                    : Statistics::kOther];
    statistics.failing += now - arrival;
    return;
  }
  ++statistics.successes;
  statistics.samples += samples;
  statistics.last_request = now;
  statistics.total.Add(now - arrival);
  statistics.queueing.Add(start - arrival);
  statistics.times += times;
}

void Ticket::AddToTrace(const absl::Status& status) const {
  ModelVisit visit{.id = terms.visit_id,
                   .parent_id = parent_visit_id_,
                   .model = model_->name(),
                   .version = model_->version(),
                   .arrival = arrival,
                   .end = absl::Now(),
                   .status = status};
  if (status.ok() && !model_->config().has_ensemble_scheduling()) {
    // A decoupled model delivers while it computes, so the parts can add up to more than the whole.
    const auto after = [&](absl::Duration time) { return std::min(start + time, visit.end); };
    const absl::Duration until_outputs = times.preparing + times.computing;
    visit.run = {start, after(times.preparing), after(until_outputs),
                 after(until_outputs + times.delivering)};
  }
  terms.trace->Add(std::move(visit));
}

absl::StatusOr<InferResponse> InferAndWait(std::shared_ptr<Model> model, InferRequest request) {
  struct Waiter final : Receiver {
    absl::Status Receive(InferResponse response) override {
      first = std::move(response);
      is_abandoned = !first.is_last;
      return is_abandoned ? absl::CancelledError("cancelled") : absl::OkStatus();
    }
    void End(const absl::Status& outcome) override {
      status = is_abandoned ? absl::OkStatus() : outcome;
      ended.Notify();
    }

    InferResponse first;
    bool is_abandoned = false;
    absl::Status status;
    absl::Notification ended;
  } waiter;
  Ticket ticket(std::move(model), waiter);
  ticket.Submit(std::move(request), /*may_block=*/true);
  waiter.ended.WaitForNotification();
  ABSL_RETURN_IF_ERROR(waiter.status);
  return std::move(waiter.first);
}

}  // namespace quern
