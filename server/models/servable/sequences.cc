#include "server/models/servable/sequences.h"

#include "absl/time/clock.h"

namespace quern {
namespace {

std::string SequenceName(const SequenceId& id) {
  const std::string* text = std::get_if<std::string>(&id);
  return text != nullptr ? absl::StrCat("sequence '", *text, "'")
                         : absl::StrCat("sequence ", std::get<uint64_t>(id));
}

absl::Duration IdleTimeOf(const inference::ModelConfig& config, absl::Duration otherwise) {
  if (!config.has_sequence_batching()) return otherwise;
  const uint64_t microseconds = config.sequence_batching().max_sequence_idle_microseconds();
  return microseconds == 0 ? absl::Seconds(1)
                           : absl::Microseconds(static_cast<double>(microseconds));
}

size_t MaxSlotsOf(const inference::ModelConfig& config) {
  const int32_t most = config.sequence_batching().oldest().max_candidate_sequences();
  return most > 0 ? most : SIZE_MAX;
}

// What a sequence takes beside the data of its states.
int64_t RecordBytes(const SequenceState::Values& values) { return 2048 + 512 * std::ssize(values); }

// Whether a new sequence of `bytes` may join others, with which it has `total` of the `room`.
absl::Status CheckShare(const Device& device, int64_t bytes, int64_t total, int64_t room) {
  // The rest is for the live ones to grow and to run in.
  const int64_t share = room / 4 * 3;
  if (total <= share || total == bytes) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "no memory for a new sequence: it needs ", FormatBytes(bytes), " on ", device.name(),
      ", and others have ", FormatBytes(total - bytes), " of the ", FormatBytes(share),
      " that sequences may start in; try again when some have ended"));
}

}  // namespace

Sequences::Sequences(const Model::Host& host, const inference::ModelConfig& config,
                     absl::Duration idle_time, SequenceState state)
    : engine_(host.engine),
      ledger_(host.sequences),
      state_(std::move(state)),
      idle_time_(IdleTimeOf(config, idle_time)),
      max_slots_(MaxSlotsOf(config)),
      max_waiting_(host.max_queue_size) {}

Sequences::~Sequences() {
  for (const auto& [id, sequence] : sequences_) Book(sequence.footprint, -1);
}

int64_t Sequences::live_count() const {
  const absl::MutexLock lock(mutex_);
  return static_cast<int64_t>(slots_);
}

bool Sequences::HasBeenUsedSince(absl::Time time) const {
  const absl::MutexLock lock(mutex_);
  return std::ranges::any_of(sequences_, [&](const auto& entry) {
    return entry.second.is_running || (entry.second.is_live && entry.second.last_use > time);
  });
}

void Sequences::Moves::Make(bool may_block) const {
  for (Ticket* ticket : refused) ticket->Done();
  for (Ticket* ticket : started) ticket->StartStep(may_block);
}

void Sequences::Book(const SequenceState::Footprint& footprint, int sign) const {
  ledger_->bytes.at(&engine_.cpu()) += sign * footprint.host_bytes;
  if (footprint.accelerator != nullptr)
    ledger_->bytes.at(footprint.accelerator) += sign * footprint.accelerator_bytes;
}

absl::Status Sequences::Account(Sequence& sequence, const SequenceState::Values& values,
                                bool is_new) const {
  SequenceState::Footprint own = SequenceState::FootprintOf(values);
  own.host_bytes += RecordBytes(values);
  Book(std::exchange(sequence.footprint, own), -1);
  Book(own, 1);
  if (!is_new) return absl::OkStatus();
  const Device& cpu = engine_.cpu();
  ABSL_RETURN_IF_ERROR(
      CheckShare(cpu, own.host_bytes, ledger_->bytes.at(&cpu), cpu.AvailableBytes()));
  if (own.accelerator == nullptr) return absl::OkStatus();
  // There the caches count as held, like weights.
  const int64_t total = ledger_->bytes.at(own.accelerator);
  return CheckShare(*own.accelerator, own.accelerator_bytes, total,
                    own.accelerator->AvailableBytes() + total);
}

absl::Status Sequences::Admit(Sequence& sequence, const Ticket& ticket) {
  if (sequence.is_live) return absl::OkStatus();
  if (!ticket.terms.sequence.starts) {
    return InvalidArgument(
        SequenceName(sequence.id),
        " is not live, so its request needs the flag sequence_start. A sequence ends with "
        "sequence_end, after ",
        absl::FormatDuration(idle_time_), " idle, or when its model is loaded again");
  }
  if (ledger_->is_closed) return absl::UnavailableError("the server is stopping");
  ABSL_RETURN_IF_ERROR(Account(sequence, state_.initial_values(), /*is_new=*/true));
  ABSL_ASSIGN_OR_RETURN(
      sequence.reservation,
      ticket.terms.memory->Reserve(RecordBytes(state_.initial_values()), "a sequence"));
  sequence.has_slot = true;
  ++slots_;
  return absl::OkStatus();
}

void Sequences::RefuseFirst(Sequence& sequence, const absl::Status& status, Moves& moves) {
  moves.refused.emplace_back(sequence.waiting.front())->refusal = status;
  sequence.waiting.pop_front();
  --waiting_;
}

void Sequences::Forget(Sequence& sequence, Moves& moves) {
  moves.dropped.push_back(std::exchange(sequence.values, {}));
  Book(std::exchange(sequence.footprint, {}), -1);
  sequence.reservation.reset();
  sequence.is_live = false;
  sequence.last_step = 0;
  if (std::exchange(sequence.has_slot, false)) --slots_;
}

void Sequences::ExpireIfIdle(Sequence& sequence, absl::Time now, Moves& moves) {
  if (sequence.is_live && !sequence.is_running && now - sequence.last_use > idle_time_)
    Forget(sequence, moves);
}

void Sequences::Advance(Sequence& sequence, Moves& moves) {
  if (sequence.is_running || sequence.is_in_backlog) return;
  while (!sequence.waiting.empty()) {
    Ticket& next = *sequence.waiting.front();
    if (next.terms.sequence.starts && !sequence.has_slot && slots_ >= max_slots_) {
      sequence.is_in_backlog = true;
      return backlog_.push_back(&sequence);
    }
    if (const absl::Status admitted = Admit(sequence, next); !admitted.ok()) {
      Forget(sequence, moves);
      RefuseFirst(sequence, admitted, moves);
      continue;
    }
    sequence.waiting.pop_front();
    --waiting_;
    sequence.is_running = true;
    next.sequence = &sequence;
    return moves.started.push_back(&next);
  }
  if (!sequence.is_live) sequences_.erase(SequenceId(sequence.id));
}

void Sequences::AdvanceBacklog(Moves& moves) {
  while (!backlog_.empty() && slots_ < max_slots_) {
    Sequence& first = *backlog_.front();
    backlog_.pop_front();
    first.is_in_backlog = false;
    Advance(first, moves);
  }
}

void Sequences::Enter(Ticket& ticket, bool may_block) {
  Moves moves;
  {
    const absl::MutexLock lock(mutex_);
    const auto [entry, is_new] = sequences_.try_emplace(ticket.terms.sequence.id);
    Sequence& sequence = entry->second;
    if (is_new) {
      sequence.id = entry->first;
      sequence.number = created_++;
    }
    ExpireIfIdle(sequence, ticket.arrival, moves);
    if (waiting_ >= max_waiting_ &&
        (sequence.is_running || (!sequence.has_slot && slots_ >= max_slots_))) {
      moves.refused.emplace_back(&ticket)->refusal = absl::UnavailableError(
          absl::StrCat("the queue is full: its limit is ", max_waiting_, " requests"));
    } else {
      ticket.expiry = ticket.arrival + ticket.timeout;
      sequence.waiting.push_back(&ticket);
      ++waiting_;
    }
    // If it has just expired, its slot goes to one that came earlier.
    if (!sequence.is_in_backlog) AdvanceBacklog(moves);
    Advance(sequence, moves);
    ScheduleSweep();
  }
  moves.Make(may_block && moves.started == std::vector{&ticket});
}

absl::Status Sequences::Capture(Ticket& ticket, Ticket::Results& results,
                                SequenceState::Step& step) {
  ABSL_RETURN_IF_ERROR(state_.Capture(results, ticket.wanted, *ticket.terms.memory, step));
  const bool is_new = ticket.sequence->values.empty() && !ticket.terms.sequence.ends;
  return Account(*ticket.sequence, step.values, is_new && ticket.terms.sequence.starts);
}

void Sequences::Leave(Ticket& ticket, SequenceState::Values next, const absl::Status& status) {
  Sequence& sequence = *std::exchange(ticket.sequence, nullptr);
  const uint64_t step_before = sequence.last_step;
  if (status.ok()) {
    sequence.values.swap(next);
    sequence.last_step = ticket.terms.sequence.ends ? 0 : ++steps_;
  }
  if (UndoLog* undo = ticket.terms.undo; undo != nullptr && status.ok()) {
    const absl::MutexLock lock(undo->mutex);
    UndoLog::Entry& entry = undo->entries[this];
    // One entry undoes all the steps that the request takes in a row.
    if (!entry.restore || entry.last_step != step_before) {
      entry.restore = std::bind_front(&Sequences::Restore, shared_from_this(), sequence.id,
                                      sequence.number, sequence.is_live, std::move(next));
    }
    entry.last_step = sequence.last_step;
  }
  next = {};
  Account(sequence, sequence.values, /*is_new=*/false).IgnoreError();
  Moves moves;
  {
    const absl::MutexLock lock(mutex_);
    sequence.is_running = false;
    sequence.last_use = absl::Now();
    if (status.ok()) sequence.is_live = !ticket.terms.sequence.ends;
    if (!sequence.is_live) Forget(sequence, moves);
    // Steps that were sent in the hope that this one would run must not run without it.
    while (absl::IsCancelled(status) && !sequence.waiting.empty() &&
           !sequence.waiting.front()->terms.sequence.starts)
      RefuseFirst(sequence, absl::CancelledError("an earlier step of its sequence was cancelled"),
                  moves);
    AdvanceBacklog(moves);
    Advance(sequence, moves);
  }
  moves.Make();
}

void Sequences::Restore(const SequenceId& id, size_t number, bool was_live,
                        SequenceState::Values values, uint64_t last_step) {
  Moves moves;
  {
    const absl::MutexLock lock(mutex_);
    Sequence& sequence = sequences_[id];
    // A client has sent a step past the ensemble, and that one stands.
    if (sequence.is_running || sequence.is_in_backlog) return;
    if (sequence.last_step != last_step) {
      if (!sequence.is_live) sequences_.erase(id);
      return;
    }
    sequence.last_step = ++steps_;
    std::tie(sequence.id, sequence.number, sequence.last_use) = std::tuple(id, number, absl::Now());
    sequence.is_live = was_live;
    sequence.values.swap(values);
    if (!std::exchange(sequence.has_slot, true)) ++slots_;
    Account(sequence, sequence.values, /*is_new=*/false).IgnoreError();
    if (!was_live) Forget(sequence, moves);
    AdvanceBacklog(moves);
    Advance(sequence, moves);
    ScheduleSweep();
  }
  moves.Make();
}

void Sequences::ScheduleSweep() {
  if (sequences_.empty() || std::exchange(is_sweep_posted_, true)) return;
  // A backlog's callers may leave or time out at any moment.
  const absl::Duration longest = max_slots_ == SIZE_MAX ? absl::Seconds(1) : absl::Milliseconds(50);
  engine_.janitor().Post(absl::Now() + std::clamp(idle_time_ / 4, absl::Milliseconds(20), longest),
                         [weak = weak_from_this()](const std::stop_token&) {
                           if (const std::shared_ptr<Sequences> self = weak.lock()) self->Sweep();
                         });
}

void Sequences::Sweep() {
  Moves moves;
  {
    const absl::MutexLock lock(mutex_);
    const absl::Time now = absl::Now();
    for (auto entry = sequences_.begin(); entry != sequences_.end();) {
      Sequence& sequence = (entry++)->second;
      ExpireIfIdle(sequence, now, moves);
      if (sequence.is_in_backlog) {
        absl::Status lapse;
        for (const Ticket* ticket : sequence.waiting) lapse.Update(ticket->Lapse());
        if (lapse.ok()) continue;
        while (!sequence.waiting.empty()) RefuseFirst(sequence, lapse, moves);
        backlog_.remove(&sequence);
        sequence.is_in_backlog = false;
      }
      Advance(sequence, moves);
    }
    AdvanceBacklog(moves);
    is_sweep_posted_ = false;
    ScheduleSweep();
  }
  moves.Make();
}

}  // namespace quern
