#pragma once

#include "server/models/ensemble/wiring.h"
#include "server/models/servable/ticket.h"

namespace quern {

// The models that serve an ensemble's steps for one request, in the configuration's order.
struct Cast {
  std::shared_ptr<const Wiring> wiring;
  std::vector<std::shared_ptr<Model>> models;
  // Those of the ensembles within it too. Empty if an ensemble around it has pinned them.
  PinnedModels pinned;
};

struct EnsembleEvents {
  // The next request of its sequence can no longer overtake it, and need not wait for its end.
  std::function<void()> pass_turn;
  // Must end the ticket.
  std::function<void(bool has_turn)> end;
};

// Takes one request through the steps. Each is an ordinary request, and starts once its inputs
// exist. With `may_block`, steps that have no other beside them may run on this thread.
void RunEnsemble(Ticket& ticket, Cast cast, bool may_block, EnsembleEvents events);

}  // namespace quern
