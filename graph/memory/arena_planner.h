// Maps sizes and lifetimes to offsets. It knows nothing of graphs.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace quern {

inline constexpr int64_t kArenaAlignment = 64;

struct Block {
  int64_t bytes;
  // The block is live from the start of the first to the end of the last.
  int64_t first_step;
  int64_t last_step;
};

struct ArenaLayout {
  // One for each block, a multiple of kArenaAlignment.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  // The most bytes live at one step, alignment included. No layout can be smaller.
  int64_t lower_bound_bytes = 0;
};

// Blocks that are live together never overlap. The best layout is NP-hard to find, so this places
// large blocks first, then retries a few times with those that set the peak placed earlier.
ArenaLayout PlanArena(std::span<const Block> blocks);

int64_t ArenaLowerBound(std::span<const Block> blocks);

// Which blocks of a layout lie on which. It lays out blocks with the same lifetimes and other
// sizes in linear time, and about as tightly if the sizes keep their proportions.
class Stacking {
 public:
  Stacking() = default;
  Stacking(std::span<const Block> blocks, const ArenaLayout& layout);

  ArenaLayout Restack(std::span<const Block> blocks) const;

 private:
  struct Contact {
    uint32_t upper, lower;
  };

  // All of a block's as the upper one come before any as the lower one.
  std::vector<Contact> contacts_;
};

}  // namespace quern
