#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "graph/memory/arena_planner.h"
#include "graph/scheduling/schedule.h"

namespace quern {

// What the algorithm chosen for one of a schedule's forms asks of memory, and allows.
struct FormMemory {
  int64_t workspace_bytes = 0;
  // Bit i is set if the first output may overwrite input i.
  uint64_t overwritable_inputs = 0;
};

// Where a schedule's activations and workspaces lie, in an arena on each side. In its functions,
// `needs` has an entry for each form. Without `reuse`, no two tensors share any memory.
class MemoryPlan {
 public:
  struct Life {
    // -1 if no step touches the buffer.
    int64_t first_step = -1;
    int64_t last_step = -1;
    // The buffer whose memory it takes over in place, if any.
    std::optional<size_t> overwrites;
  };

  static MemoryPlan Create(const Schedule& schedule, const Shapes& shapes,
                           std::span<const FormMemory> needs, bool reuse);
  // What Create's lower bounds would be, which is much quicker to find.
  static PerSide<int64_t> LowerBounds(const Schedule& schedule, const Shapes& shapes,
                                      std::span<const FormMemory> needs, bool reuse);
  // For other shapes of the same schedule, with the tensors in the same order. Empty if that order
  // does not suit them.
  std::optional<MemoryPlan> Restack(const Schedule& schedule, const Shapes& shapes,
                                    std::span<const FormMemory> needs) const;

  const Life& LifeOf(size_t buffer) const { return order_->lives[buffer]; }
  // 0 for what has no place in an arena.
  int64_t BufferOffset(size_t buffer) const { return OffsetOf(order_->buffer_blocks[buffer]); }
  int64_t WorkspaceOffset(size_t step) const { return OffsetOf(order_->workspace_blocks[step]); }
  PerSide<int64_t> arena_bytes() const { return {layouts_.host.bytes, layouts_.accelerator.bytes}; }
  int64_t lower_bound_bytes(Side side) const { return layouts_[side].lower_bound_bytes; }

 private:
  struct BlockId {
    Side side;
    size_t index;
  };
  // What does not depend on the extents.
  struct Order {
    Order(const Schedule& schedule, const Shapes& shapes, std::span<const FormMemory> needs,
          bool reuse);
    PerSide<std::vector<Block>> SizedBlocks(const Schedule& schedule, const Shapes& shapes,
                                            std::span<const FormMemory> needs) const;

    std::vector<Life> lives;
    std::vector<std::optional<BlockId>> buffer_blocks, workspace_blocks;
    // Without their sizes.
    PerSide<std::vector<Block>> blocks;
    PerSide<Stacking> stackings;
  };

  int64_t OffsetOf(const std::optional<BlockId>& block) const {
    return block ? layouts_[block->side].offsets[block->index] : 0;
  }

  std::shared_ptr<const Order> order_;
  PerSide<ArenaLayout> layouts_;
};

}  // namespace quern
