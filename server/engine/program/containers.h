// Runs the operators on sequences and optionals. They copy data at most, and compute nothing.
#pragma once

#include "server/engine/program/datum.h"

namespace quern {

absl::StatusOr<Datum> RunContainerNode(const Node& node, std::vector<Datum> inputs,
                                       MemoryBudget& memory);

// Along an axis that the parts have, or with `stacks` along a new one.
absl::StatusOr<Datum> Concatenate(std::span<const Datum> parts, int64_t axis, bool stacks,
                                  MemoryBudget& memory);

}  // namespace quern
