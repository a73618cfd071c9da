#include "server/models/python/python_worker.h"

#include "absl/time/clock.h"
#include "graph/ir/packed_strings.h"
#include "server/engine/system/log.h"
#include "server/models/servable/sequences.h"

namespace quern {
namespace {

// Transports do not say when a caller leaves.
constexpr absl::Duration kBetweenWatches = absl::Milliseconds(50);

bool HasGone(const Ticket& ticket) { return absl::Now() >= ticket.deadline || ticket.has_left(); }

void Describe(const Ticket& ticket, python::Request& request, OutgoingParcel& parcel) {
  const Ports& ports = ticket.model().ports();
  for (size_t i = 0; i < ports.inputs.size(); ++i) {
    if (ticket.inputs.data[i] == nullptr) continue;
    const TensorType type{ports.inputs[i].type.data_type, ticket.inputs.signature[i]};
    parcel.AddTensor(ports.inputs[i].name, type, PackedData(type, ticket.inputs.data[i]),
                     *request.add_inputs());
  }
  for (size_t output : ticket.wanted) request.add_outputs(ports.outputs[output].name);
  const RequestTerms& terms = ticket.terms;
  request.set_id(terms.id);
  request.set_parameters(terms.parameters);
  request.set_starts(terms.sequence.starts);
  request.set_ends(terms.sequence.ends);
  if (const auto* name = std::get_if<std::string>(&terms.sequence.id))
    request.set_sequence_name(*name);
  if (const auto* number = std::get_if<uint64_t>(&terms.sequence.id))
    request.set_sequence_number(*number);
  if (terms.timeout != absl::InfiniteDuration())
    request.set_timeout_microseconds(absl::ToInt64Microseconds(terms.timeout));
}

absl::StatusOr<Ticket::Results> ResultsOf(const IncomingParcel& parcel,
                                          const python::Response& response, const Ticket& ticket) {
  const std::vector<Port>& ports = ticket.model().ports().outputs;
  Ticket::Results results(ports.size());
  for (const python::Tensor& entry : response.outputs()) {
    // A worker sends only those that were asked for.
    ABSL_ASSIGN_OR_RETURN(const size_t index, FindPort(ports, entry.name(), "output"));
    ABSL_ASSIGN_OR_RETURN(results[index], parcel.ReadTensor(entry, *ticket.terms.memory),
                          _.SetPrepend() << "output '" << entry.name() << "': ");
  }
  return results;
}

void LogForModel(std::string_view model, const python::FromWorker& message) {
  const std::string& level = message.log_level();
  (level == "error"     ? LogError
   : level == "warning" ? LogWarning
   : level == "info"    ? LogInfo
                        : LogDebug)(absl::StrCat("model '", model, "': ", message.log_text()));
}

}  // namespace

std::shared_ptr<PythonWorker> PythonWorker::Start(const Model::Host& host, Settings settings) {
  const std::shared_ptr<PythonWorker> worker(new PythonWorker(host, std::move(settings)));
  worker->thread_ = std::thread([worker] { worker->Supervise(); });
  return worker;
}

absl::StatusOr<std::string> PythonWorker::AwaitFirstStart(const std::function<bool()>& cancelled) {
  const auto is_settled = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return life_ > 0 || !start_failure_.ok();
  };
  const absl::MutexLock lock(mutex_);
  while (!mutex_.AwaitWithTimeout(absl::Condition(&is_settled), kBetweenWatches)) {
    if (cancelled()) return absl::CancelledError("cancelled");
  }
  if (life_ == 0) return start_failure_;
  return config_;
}

absl::Status PythonWorker::Health() const {
  const absl::MutexLock lock(mutex_);
  if (start_failure_.ok()) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("its worker cannot start: ", start_failure_.message()));
}

bool PythonWorker::IsReady() const {
  const absl::MutexLock lock(mutex_);
  return process_ != nullptr;
}

std::shared_ptr<WorkerProcess> PythonWorker::Enlist(std::span<Ticket* const> batch,
                                                    OutgoingParcel& parcel) {
  const auto is_settled = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return process_ || !start_failure_.ok();
  };
  const absl::MutexLock lock(mutex_);
  while (!mutex_.AwaitWithTimeout(absl::Condition(&is_settled), kBetweenWatches)) {
    if (std::ranges::all_of(batch, [](const Ticket* ticket) { return HasGone(*ticket); })) break;
  }
  for (Ticket* ticket : batch) {
    Sequence* sequence = ticket->sequence;
    if (!process_) {
      ticket->Fail(start_failure_.ok()
                       ? absl::CancelledError("cancelled")
                       : absl::UnavailableError(absl::StrCat("the model's worker cannot start: ",
                                                             start_failure_.message())));
    } else if (sequence != nullptr && !ticket->terms.sequence.starts &&
               sequence->worker_life != life_) {
      ticket->Fail(InvalidArgument(
          "the model's worker has been restarted, and has lost this sequence; start it again"));
    } else {
      if (sequence != nullptr) sequence->worker_life = life_;
      python::Request& request = *parcel.message.add_requests();
      request.set_number(++requests_);
      Describe(*ticket, request, parcel);
      ticket->Hold();
      open_[requests_] = ticket;
    }
  }
  if (parcel.message.requests().empty()) return nullptr;
  is_executing_ = true;
  silent_since_ = absl::Now();
  return process_;
}

void PythonWorker::Execute(std::span<Ticket* const> batch) {
  OutgoingParcel parcel;
  const std::shared_ptr<WorkerProcess> process = Enlist(batch, parcel);
  if (!process) return;
  const absl::Status sent = process->OrderBatch(parcel);
  const auto has_returned = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !is_executing_; };
  const absl::MutexLock lock(mutex_);
  if (process == process_) unreachable_ = sent;
  mutex_.Await(absl::Condition(&has_returned));
}

void PythonWorker::AskToStop() {
  constexpr absl::Duration kTimeToFinalize = absl::Seconds(5);
  const absl::MutexLock lock(mutex_);
  stop_by_ = std::min(stop_by_, absl::Now() + (process_ ? kTimeToFinalize : absl::ZeroDuration()));
  OutgoingParcel parcel;
  parcel.message.set_stop(true);
  if (process_) process_->Order(parcel).IgnoreError();
}

void PythonWorker::AwaitStop() {
  if (!thread_.joinable()) return;
  // The last request to a model that has been unloaded may end on this very thread.
  thread_.get_id() == std::this_thread::get_id() ? thread_.detach() : thread_.join();
}

void PythonWorker::Supervise() {
  const auto is_stopping = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stop_by_ != absl::InfiniteFuture();
  };
  for (absl::Duration pause;;) {
    std::shared_ptr<ModelCalls> calls;
    const absl::Status end = Live(calls);
    std::map<uint64_t, Ticket*> open;
    {
      const absl::MutexLock lock(mutex_);
      const bool was_ready = std::exchange(process_, nullptr) != nullptr;
      if (!was_ready || is_stopping()) start_failure_ = end;
      pause = was_ready ? absl::ZeroDuration()
                        : std::clamp(2 * pause, absl::Seconds(1), absl::Seconds(30));
      open.swap(open_);
      for (const auto& [number, ticket] : open) ticket->Fail(end);
      is_executing_ = false;
      unreachable_ = absl::OkStatus();
    }
    for (const auto& [number, ticket] : open) ticket->Release();
    absl::ReleasableMutexLock lock(mutex_);
    if (life_ == 0 || is_stopping()) {
      lock.Release();
      // Only now can a call that the model has made to itself end.
      if (calls) calls->AwaitAll();
      return;
    }
    LogWarning(
        absl::StrCat("model '", settings_.model_name, "': ", end.message(), "; starting another"));
    if (mutex_.AwaitWithTimeout(absl::Condition(&is_stopping), pause)) return;
  }
}

absl::Status PythonWorker::Live(std::shared_ptr<ModelCalls>& calls) {
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<WorkerProcess> process,
                        WorkerProcess::Start(settings_.interpreter, settings_.script));
  calls = std::make_shared<ModelCalls>(host_, process);
  const absl::Status fault = Listen(process, *calls);
  const bool has_gone = absl::IsUnavailable(fault);
  const std::string how = process->End(has_gone ? absl::Seconds(1) : absl::ZeroDuration());
  return has_gone ? absl::InternalError(absl::StrCat("the Python worker ", how)) : fault;
}

absl::Status PythonWorker::Listen(const std::shared_ptr<WorkerProcess>& process,
                                  ModelCalls& calls) {
  OutgoingParcel greeting;
  greeting.message = settings_.greeting;
  // If it has gone already, the loop finds out how.
  process->Order(greeting).IgnoreError();
  {
    const absl::MutexLock lock(mutex_);
    silent_since_ = absl::Now();
  }
  for (absl::Time watched = absl::Now();;) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<IncomingParcel> parcel,
                          process->Receive(kBetweenWatches));
    ABSL_RETURN_IF_ERROR(parcel ? Hear(*parcel, process, calls) : absl::OkStatus());
    if (parcel && absl::Now() - watched < kBetweenWatches) continue;
    ABSL_RETURN_IF_ERROR(Watch(*process));
    watched = absl::Now();
  }
}

absl::Status PythonWorker::Hear(const IncomingParcel& parcel,
                                const std::shared_ptr<WorkerProcess>& process, ModelCalls& calls) {
  const python::FromWorker& message = parcel.message;
  if (!message.failure().empty()) return absl::InvalidArgumentError(message.failure());
  if (!message.log_level().empty()) LogForModel(settings_.model_name, message);
  for (const python::Response& response : message.responses()) PassOn(parcel, response, *process);
  for (const python::Request& call : message.calls()) calls.Start(parcel, call);
  for (uint64_t number : message.cancelled()) calls.Cancel(number);
  if (message.has_metric()) settings_.metrics->Apply(message.metric());
  const absl::MutexLock lock(mutex_);
  // A model that is stuck may well go on saying so.
  if (process_ && (!message.log_level().empty() || message.has_metric())) return absl::OkStatus();
  const absl::Time now = absl::Now();
  if (is_executing_) abandoned_time_ = std::max(abandoned_time_, 4 * (now - silent_since_));
  silent_since_ = now;
  if (message.has_executed()) is_executing_ = false;
  if (message.config().empty()) return absl::OkStatus();
  config_ = message.config();
  process_ = process;
  start_failure_ = absl::OkStatus();
  ++life_;
  return absl::OkStatus();
}

void PythonWorker::PassOn(const IncomingParcel& parcel, const python::Response& response,
                          const WorkerProcess& process) {
  mutex_.lock();
  Ticket* const ticket = open_.contains(response.number()) ? open_[response.number()] : nullptr;
  mutex_.unlock();
  if (ticket == nullptr) return;
  ticket->Fail(StatusOf(response));
  if (response.has_outputs()) {
    absl::StatusOr<Ticket::Results> results = ResultsOf(parcel, response, *ticket);
    results.ok() ? ticket->Respond(*std::move(results), response.parameters(), response.is_last())
                 : ticket->Fail(results.status());
  }
  if (response.is_last()) return Close(response.number(), absl::OkStatus());
  if (ticket->has_failed()) Abandon(response.number(), absl::OkStatus(), process);
}

absl::Status PythonWorker::Watch(const WorkerProcess& process) {
  std::vector<uint64_t> gone;
  absl::Status fault;
  {
    const absl::MutexLock lock(mutex_);
    const absl::Time now = absl::Now();
    for (const auto& [number, ticket] : open_) {
      if (HasGone(*ticket)) gone.push_back(number);
    }
    const auto hung = [](absl::Duration time, const char* reason) {
      return absl::InternalError(absl::StrCat("the Python worker hung: it was silent for ",
                                              absl::FormatDuration(time), reason));
    };
    const absl::Duration silence = now - silent_since_;
    if (silence > settings_.hang_time && (!process_ || is_executing_ || !open_.empty()))
      fault = hung(settings_.hang_time, ", which is the option hang_time");
    // Once it is to stop, its model may be gone.
    if (silence > abandoned_time_ && is_executing_ && open_.empty() &&
        stop_by_ == absl::InfiniteFuture() && settings_.is_needed()) {
      fault = hung(abandoned_time_, ", and its callers had left while others waited");
      abandoned_time_ *= 2;
    }
    if (!unreachable_.ok()) fault = absl::InternalError(unreachable_.message());
    if (now > stop_by_) fault = absl::CancelledError("the model has been stopped");
  }
  for (uint64_t number : gone) Abandon(number, absl::CancelledError("cancelled"), process);
  return fault;
}

void PythonWorker::Abandon(uint64_t number, const absl::Status& status,
                           const WorkerProcess& process) {
  OutgoingParcel parcel;
  parcel.message.add_cancelled(number);
  process.Notify(parcel).IgnoreError();
  Close(number, status);
}

void PythonWorker::Close(uint64_t number, const absl::Status& status) {
  mutex_.lock();
  Ticket& ticket = *open_.extract(number).mapped();
  mutex_.unlock();
  ticket.Fail(status);
  ticket.times.computing = absl::Now() - ticket.start - ticket.times.delivering;
  ticket.Release();
}

}  // namespace quern
