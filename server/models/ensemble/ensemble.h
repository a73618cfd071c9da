#pragma once

#include <deque>

#include "server/models/ensemble/ensemble_run.h"

namespace quern {

// A model whose steps are other models, which it looks up by name for each request.
class Ensemble final : public Model {
 public:
  // The models of its steps must be loaded.
  static absl::StatusOr<std::shared_ptr<Ensemble>> Create(const Host& host, const std::string& name,
                                                          int64_t version,
                                                          const ModelLayout& layout);

  // Fails if a step's model is not loaded, or no longer fits. With `pinned`, it takes them from
  // there.
  absl::StatusOr<Cast> FindCast(const PinnedModels* pinned = nullptr) const;
  absl::Status Health() const override;

 private:
  // The requests that wait for an earlier one of their sequence. Side by side, they could reach a
  // step in the wrong order.
  struct Turns {
    std::deque<Ticket*> waiting;
    bool is_taken = true;
    // One thread starts them all, so that those which end at once do not deepen its stack.
    bool is_being_served = false;
  };

  using Model::Model;

  // `path` names the ensembles around `model`.
  absl::Status Pin(const Model& model, std::vector<std::string> path, PinnedModels& pinned) const;
  void Start(Ticket& ticket, bool may_block) override;
  void Run(Ticket& ticket, bool may_block);
  void End(Ticket& ticket, bool has_turn);
  // Lets the sequence's next request start.
  void PassTurn(const SequenceId& id, bool is_cancelled);

  mutable absl::Mutex mutex_;
  // The last wiring that was worked out, and the models that it is for.
  mutable std::shared_ptr<const Wiring> wiring_ ABSL_GUARDED_BY(mutex_);
  mutable std::vector<std::weak_ptr<Model>> wired_ ABSL_GUARDED_BY(mutex_);
  std::map<SequenceId, Turns> turns_ ABSL_GUARDED_BY(mutex_);
  size_t waiting_count_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace quern
