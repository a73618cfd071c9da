#pragma once

#include <compare>
#include <map>
#include <set>
#include <string>

#include "absl/synchronization/mutex.h"
#include "graph/ir/graph.h"

namespace quern {

// The values of a model's variables. A model that replaces another shares its store, and so takes
// over each variable that it declares in the same way.
struct VariableStore {
  struct Identity {
    static Identity Of(const Graph& graph, const Variable& variable);

    std::string name;
    // A hash of the declared type and initial value.
    uint64_t declaration;

    auto operator<=>(const Identity&) const = default;
  };

  // Held throughout a run, which puts runs in a serial order.
  absl::Mutex mutex;
  // A variable that is absent has its initial value.
  std::map<Identity, Tensor> values ABSL_GUARDED_BY(mutex);
  // Once for each live model that declares it.
  std::multiset<Identity> claims ABSL_GUARDED_BY(mutex);
};

}  // namespace quern
