#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/ir/schedule.h"

namespace quern {

// What the algorithm chosen for a step asks of memory, and allows.
struct StepMemory {
  int64_t workspace_bytes = 0;
  // Bit i is set if the output may overwrite input i.
  uint64_t overwritable_inputs = 0;
};

struct MemoryPlan {
  struct Slot {
    int64_t offset = 0;
    // -1 if no step touches the buffer.
    int64_t first_step = -1;
    int64_t last_step = -1;
    // The buffer whose memory it takes over in place, if any.
    std::optional<size_t> overwrites;
  };
  // One for each of the schedule's buffers. The offset is set for those in an arena.
  std::vector<Slot> buffers;
  // One for each step.
  std::vector<int64_t> workspace_offsets;
  PerSide<int64_t> arena_bytes, lower_bound_bytes;
};

// Lays out activations and workspaces in an arena on each side. `steps` has an entry for each step.
// Without `reuse`, no two share any memory.
MemoryPlan PlanMemory(const Schedule& schedule, std::span<const StepMemory> steps,
                      bool reuse = true);

}  // namespace quern
