// Adds the nodes that have bodies, whichever format describes them.
#pragma once

#include "absl/functional/function_ref.h"
#include "graph/ir/graph_builder.h"

namespace quern {

// Adds a body's nodes to the builder that it is given, and returns the body's outputs.
using BodyWriter = absl::FunctionRef<absl::StatusOr<std::vector<ValueId>>(
    GraphBuilder& body, const std::vector<ValueId>& parameters)>;

// A branch that is invalid or unsupported fails only the requests that take it, unless both are.
absl::StatusOr<std::vector<ValueId>> AddIf(GraphBuilder& builder, const std::string& name,
                                           ValueId condition, BodyWriter if_true,
                                           BodyWriter if_false);

// The inputs are the most trips, the first condition and the carried values. The body gets the
// trip's number, the condition and the carried values. It gives the next condition, the next
// carried values, and any more that are to be stacked. A carried value may change its shape, so the
// body is written again until its parameters' types cover what it gives.
absl::StatusOr<std::vector<ValueId>> AddLoop(GraphBuilder& builder, const std::string& name,
                                             std::vector<ValueId> inputs, BodyWriter body);

// A branch that fails the requests that take it.
Body FailingBranch(bool which, const absl::Status& cause);

}  // namespace quern
