#pragma once

#include <deque>
#include <list>
#include <map>

#include "server/models/servable/ticket.h"

namespace quern {

// All that a model knows under one id. The step that is running has the first four to itself.
struct Sequence {
  SequenceState::Values values;
  // It counts the model's sequences, which spreads them over the workers of a Python model.
  size_t number = 0;
  // Which of its worker's lives it began in.
  uint64_t worker_life = 0;
  // Which of all the model's steps made it what it is. 0 unless it is live.
  uint64_t last_step = 0;

  SequenceId id;
  // A start has succeeded, and no end since.
  bool is_live = false;
  bool has_slot = false, is_in_backlog = false, is_running = false;
  std::deque<Ticket*> waiting;
  absl::Time last_use;
  // Its part of the ledger, and the memory of this record.
  SequenceState::Footprint footprint;
  Reservation reservation;
};

// The sequences of one model. It lets the steps of each through one at a time and in order, and
// changes a sequence only for a step that has succeeded. Thread-safe.
class Sequences : public std::enable_shared_from_this<Sequences> {
 public:
  // `idle_time` is for a configuration that has no sequence_batching.
  Sequences(const Model::Host& host, const inference::ModelConfig& config, absl::Duration idle_time,
            SequenceState state);
  Sequences(const Sequences&) = delete;
  Sequences& operator=(const Sequences&) = delete;
  ~Sequences();

  const SequenceState& state() const { return state_; }
  absl::Duration idle_time() const { return idle_time_; }
  int64_t live_count() const;
  // Whether a live one has had a step since then.
  bool HasBeenUsedSince(absl::Time time) const;

 private:
  friend class Ticket;

  // What is to be done once the lock has been released.
  struct Moves {
    void Make(bool may_block = false) const;

    std::vector<Ticket*> refused, started;
    std::vector<SequenceState::Values> dropped;
  };

  // A ticket calls these three, in this order. One that is refused calls only the first.
  void Enter(Ticket& ticket, bool may_block);
  absl::Status Capture(Ticket& ticket, Ticket::Results& results, SequenceState::Step& step);
  void Leave(Ticket& ticket, SequenceState::Values next, const absl::Status& status);
  void Restore(const SequenceId& id, size_t number, bool was_live, SequenceState::Values values,
               uint64_t last_step);

  // Adds a footprint to the ledger, or with a sign of -1 takes it out.
  void Book(const SequenceState::Footprint& footprint, int sign) const;
  // Sets a sequence's part of the ledger. Only a new one can be refused.
  absl::Status Account(Sequence& sequence, const SequenceState::Values& values, bool is_new) const;
  absl::Status Admit(Sequence& sequence, const Ticket& ticket)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RefuseFirst(Sequence& sequence, const absl::Status& status, Moves& moves)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Forget(Sequence& sequence, Moves& moves) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ExpireIfIdle(Sequence& sequence, absl::Time now, Moves& moves)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Starts its next step, if it can. It erases one that has nothing left.
  void Advance(Sequence& sequence, Moves& moves) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AdvanceBacklog(Moves& moves) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ScheduleSweep() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Sweep();

  Engine& engine_;
  const std::shared_ptr<SequenceLedger> ledger_;
  const SequenceState state_;
  const absl::Duration idle_time_;
  const size_t max_slots_, max_waiting_;
  std::atomic<uint64_t> steps_ = 0;

  mutable absl::Mutex mutex_;
  std::map<SequenceId, Sequence> sequences_ ABSL_GUARDED_BY(mutex_);
  // Those that wait for a slot, in the order in which they came.
  std::list<Sequence*> backlog_ ABSL_GUARDED_BY(mutex_);
  size_t slots_ ABSL_GUARDED_BY(mutex_) = 0, waiting_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t created_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_sweep_posted_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace quern
