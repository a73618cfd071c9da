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

// Takes one request through the steps, and then calls `on_end`, which must end the ticket. Each
// step is an ordinary request, and starts once its inputs exist. With `may_block`, steps that have
// no other beside them may run on this thread.
void RunEnsemble(Ticket& ticket, Cast cast, bool may_block, std::function<void()> on_end);

}  // namespace quern
