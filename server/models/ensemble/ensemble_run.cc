#include "server/models/ensemble/ensemble_run.h"

#include <deque>

#include "graph/ir/packed_strings.h"

namespace quern {
namespace {

// A tensor between two steps. The ensemble's inputs have no owner.
struct Carried {
  TensorType type;
  std::string_view data;
  const Port* from;
  std::shared_ptr<Output> owner;
};

// What has been worked out from the request, or from one response of a decoupled step.
struct Frame {
  const Carried* Find(size_t tensor) const {
    const auto own = tensors.find(tensor);
    return own != tensors.end() ? &own->second : outer ? outer->Find(tensor) : nullptr;
  }
  // Whether a step has yet to give it what it will.
  bool Awaits(size_t step) const {
    return source != step && !finished.contains(step) && (outer == nullptr || outer->Awaits(step));
  }

  size_t source = Wiring::kRequest;
  std::shared_ptr<Frame> outer;
  std::map<size_t, Carried> tensors;
  std::set<size_t> finished;
  Reservation reservation;
};

class EnsembleRun : public std::enable_shared_from_this<EnsembleRun> {
 public:
  EnsembleRun(Ticket& ticket, Cast cast, EnsembleEvents events)
      : ticket_(ticket),
        cast_(std::move(cast)),
        wiring_(*cast_.wiring),
        events_(std::move(events)) {}

  void Start(bool may_block) {
    mutex_.lock();
    self_ = shared_from_this();
    for (size_t port : ticket_.wanted) wanted_.push_back(wiring_.outputs[port]);
    output_source_ = wiring_.InnermostSource(wanted_).value_or(Wiring::kRequest);
    for (size_t i = 0; i < wiring_.steps.size(); ++i) lanes_.emplace_back(*this, i);
    FindReaders();
    const auto request = std::make_shared<Frame>();
    for (size_t i = 0; const Port& port : ticket_.model().ports().inputs) {
      const TensorType type{port.type.data_type, ticket_.inputs.signature[i]};
      if (const void* data = ticket_.inputs.data[i]; data != nullptr)
        request->tensors[i] = {type, PackedData(type, data), &port};
      ++i;
    }
    Open(request);
    AdvanceAndUnlock(may_block && !ticket_.model().is_decoupled());
  }

 private:
  // One step. It takes its frames one at a time, so responses keep their order.
  struct Lane final : Receiver {
    Lane(EnsembleRun& run, size_t step) : run(run), step(step) {}
    absl::Status Receive(InferResponse response) override {
      return run.Take(*this, std::move(response));
    }
    void End(const absl::Status& status) override { run.EndStep(*this, status); }

    EnsembleRun& run;
    const size_t step;
    // The outputs that something reads. It is skipped if there are none.
    std::vector<Wiring::Link> outputs;
    std::deque<std::shared_ptr<Frame>> frames;
    std::unique_ptr<Ticket> ticket;
    bool is_running = false, has_started = false;
  };

  // In `readers_`, for a tensor that the client gets.
  static constexpr size_t kClient = SIZE_MAX;

  const std::shared_ptr<Model>& ModelOf(const Lane& lane) const {
    return cast_.models[wiring_.steps[lane.step].listed_at];
  }

  void FindReaders() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    readers_.resize(wiring_.producers.size());
    for (const Wiring::Link& link : wanted_) readers_[link.tensor].push_back(kClient);
    for (size_t i = wiring_.steps.size(); i-- > 0;) {
      for (const Wiring::Link& link : wiring_.steps[i].outputs) {
        if (!readers_[link.tensor].empty()) lanes_[i].outputs.push_back(link);
      }
      if (lanes_[i].outputs.empty()) continue;
      for (const Wiring::Link& link : wiring_.steps[i].inputs) readers_[link.tensor].push_back(i);
    }
  }

  void Open(const std::shared_ptr<Frame>& frame) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (Lane& lane : lanes_) {
      if (!lane.outputs.empty() && wiring_.steps[lane.step].source == frame->source)
        lane.frames.push_back(frame);
    }
    if (output_source_ == frame->source) unanswered_.push_back(frame);
  }

  bool HasAll(const Frame& frame, std::span<const Wiring::Link> links) const {
    return std::ranges::none_of(links, [&](const Wiring::Link& link) {
      return frame.Awaits(wiring_.producers[link.tensor]);
    });
  }

  absl::Status Take(Lane& lane, InferResponse response) {
    // Frames pile up in front of a step that is slower than the decoupled one that feeds it.
    constexpr int64_t kFrameBytes = 1024;
    const std::shared_ptr<EnsembleRun> self = shared_from_this();
    const bool is_decoupled = wiring_.steps[lane.step].is_decoupled;
    Reservation reservation;
    if (is_decoupled) {
      ABSL_ASSIGN_OR_RETURN(reservation, ticket_.terms.memory->Reserve(
                                             kFrameBytes * (1 + std::ssize(response.outputs)),
                                             "responses that wait for the next step"));
    }
    mutex_.lock();
    std::shared_ptr<Frame> frame = lane.frames.front();
    if (is_decoupled) {
      Open(frame = std::make_shared<Frame>(lane.step, frame));
      frame->reservation = std::move(reservation);
    }
    for (auto& [port, output] : response.outputs) {
      const size_t index = port - ModelOf(lane)->ports().outputs.data();
      const auto owner = std::make_shared<Output>(std::move(output));
      frame->tensors[std::ranges::find(lane.outputs, index, &Wiring::Link::port)->tensor] = {
          owner->type, owner->data, port, owner};
    }
    is_decoupled ? AdvanceAndUnlock(/*may_block=*/false) : mutex_.unlock();
    return has_failed_ ? absl::CancelledError("cancelled") : absl::OkStatus();
  }

  void EndStep(Lane& lane, const absl::Status& status) {
    const std::shared_ptr<EnsembleRun> self = shared_from_this();
    mutex_.lock();
    Frame& frame = *lane.frames.front();
    frame.finished.insert(lane.step);
    for (const Wiring::Link& link : wiring_.steps[lane.step].inputs) {
      if (std::ranges::all_of(readers_[link.tensor],
                              [&](size_t step) { return frame.finished.contains(step); }))
        frame.tensors.erase(link.tensor);
    }
    lane.frames.pop_front();
    lane.is_running = false;
    --running_;
    if (!status.ok()) {
      Fail({status.code(), absl::StrCat("in ensemble '", ticket_.model().name(), "', step '",
                                        ModelOf(lane)->name(), "': ", status.message())});
    }
    AdvanceAndUnlock(/*may_block=*/false);
  }

  void Fail(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    failure_.Update(status);
    has_failed_ = true;
  }

  InferRequest RequestFor(const Lane& lane) {
    const Ports& ports = ModelOf(lane)->ports();
    InferRequest request{.terms = ticket_.terms};
    request.terms.has_left = [this] { return has_failed_ || ticket_.has_left(); };
    if (request.terms.pinned == nullptr)
      std::tie(request.terms.pinned, request.terms.undo) = std::tuple(&cast_.pinned, &undo_);
    for (const auto& [index, tensor] : wiring_.steps[lane.step].inputs) {
      const Port& port = ports.inputs[index];
      if (const Carried* given = lane.frames.front()->Find(tensor)) {
        request.inputs.push_back(
            {port.name,
             {given->type.data_type, ShapeAtPort(given->type.shape, *given->from, port)},
             given->data});
      }
    }
    for (const Wiring::Link& link : lane.outputs)
      request.outputs.push_back(ports.outputs[link.port].name);
    return request;
  }

  absl::StatusOr<Ticket::Results> ResultsIn(Frame& frame) const {
    const std::vector<Port>& ports = ticket_.model().ports().outputs;
    Ticket::Results results(ports.size());
    for (const auto& [index, tensor] : wanted_) {
      const Carried* given = frame.Find(tensor);
      if (given == nullptr) continue;
      Output& output = results[index].emplace();
      // Every step that reads it has finished, unless that is decoupled.
      if (given->owner && frame.tensors.contains(tensor) && !ticket_.model().is_decoupled()) {
        output = std::move(*given->owner);
      } else {
        ABSL_RETURN_IF_ERROR(
            output.Allocate(std::ssize(given->data), *ticket_.terms.memory, ports[index].name));
        std::ranges::copy(given->data, output.data.data());
      }
      output.type = {given->type.data_type,
                     ShapeAtPort(given->type.shape, *given->from, ports[index])};
    }
    return results;
  }

  // A request that a failure would undo keeps its turn to the end. A decoupled step, though, may
  // answer one request only after it has seen later ones.
  bool CanPassTurn() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return std::ranges::all_of(lanes_, [&](const Lane& lane) {
      const Model& model = *ModelOf(lane);
      const bool minds_order =
          model.sequences() != nullptr || model.config().has_ensemble_scheduling();
      return !minds_order || lane.outputs.empty() ||
             (ticket_.model().is_decoupled() && lane.has_started &&
              wiring_.steps[lane.step].source == Wiring::kRequest);
    });
  }

  void Answer() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    // A caller that has left takes the request to have failed.
    if (ticket_.terms.sequence.has_id() && ticket_.has_left())
      return Fail(absl::CancelledError("cancelled"));
    absl::StatusOr<Ticket::Results> results = ResultsIn(*unanswered_.front());
    unanswered_.pop_front();
    if (!results.ok()) return Fail(results.status());
    mutex_.unlock();
    ticket_.Respond(*std::move(results), "", /*is_last=*/output_source_ == Wiring::kRequest);
    mutex_.lock();
    if (ticket_.has_failed()) has_failed_ = true;
  }

  // One thread at a time does all that can be done, without the lock while it calls others.
  void AdvanceAndUnlock(bool may_block) ABSL_UNLOCK_FUNCTION(mutex_) {
    if (std::exchange(is_advancing_, true)) return mutex_.unlock();
    const auto is_ready = [&](const Lane& lane) {
      return !lane.is_running && !lane.frames.empty() &&
             HasAll(*lane.frames.front(), wiring_.steps[lane.step].inputs);
    };
    while (!has_failed_) {
      if (has_turn_ && CanPassTurn()) {
        has_turn_ = false;
        mutex_.unlock();
        events_.pass_turn();
        mutex_.lock();
        continue;
      }
      if (!unanswered_.empty() && HasAll(*unanswered_.front(), wanted_)) {
        Answer();
        continue;
      }
      const auto lane = std::ranges::find_if(lanes_, is_ready);
      if (lane == lanes_.end()) break;
      const bool is_alone = running_++ == 0 && std::ranges::count_if(lanes_, is_ready) == 1;
      lane->is_running = lane->has_started = true;
      InferRequest request = RequestFor(*lane);
      lane->ticket = std::make_unique<Ticket>(ModelOf(*lane), *lane);
      mutex_.unlock();
      lane->ticket->Submit(std::move(request), may_block && is_alone);
      mutex_.lock();
    }
    is_advancing_ = false;
    if (running_ > 0) return mutex_.unlock();
    ticket_.Fail(failure_);
    // Nothing of the request may outlast its end.
    lanes_.clear();
    unanswered_.clear();
    cast_.models.clear();
    cast_.pinned.clear();
    self_.reset();
    mutex_.unlock();
    UndoIfFailed();
    events_.end(has_turn_);
  }

  void UndoIfFailed() {
    undo_.mutex.lock();
    const auto entries = std::move(undo_.entries);
    undo_.mutex.unlock();
    for (const auto& [sequences, entry] : entries) {
      if (has_failed_) entry.restore(entry.last_step);
    }
  }

  Ticket& ticket_;
  Cast cast_;
  const Wiring& wiring_;
  const EnsembleEvents events_;
  std::vector<Wiring::Link> wanted_;
  size_t output_source_ = Wiring::kRequest;
  // For each tensor, the steps that take it.
  std::vector<std::vector<size_t>> readers_;
  std::atomic<bool> has_failed_ = false;
  UndoLog undo_;
  // Only the thread that advances uses it.
  bool has_turn_ = ticket_.terms.sequence.has_id();

  absl::Mutex mutex_;
  std::shared_ptr<EnsembleRun> self_ ABSL_GUARDED_BY(mutex_);
  std::deque<Lane> lanes_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::shared_ptr<Frame>> unanswered_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_advancing_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

void RunEnsemble(Ticket& ticket, Cast cast, bool may_block, EnsembleEvents events) {
  std::make_shared<EnsembleRun>(ticket, std::move(cast), std::move(events))->Start(may_block);
}

}  // namespace quern
