#include "graph/memory/arena_planner.h"

#include <random>

#include "gtest/gtest.h"

namespace quern {
namespace {

std::vector<Block> RandomBlocks(std::mt19937& random, int count, int longest_life) {
  std::vector<Block> blocks;
  for (int i = 0; i < count; ++i) {
    const auto first = static_cast<int64_t>(random() % count);
    blocks.push_back({static_cast<int64_t>(random() % 5000), first,
                      first + static_cast<int64_t>(random() % longest_life)});
  }
  return blocks;
}

void ExpectSound(const std::vector<Block>& blocks, const ArenaLayout& layout) {
  int64_t most_live = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    ASSERT_EQ(layout.offsets[i] % kArenaAlignment, 0);
    ASSERT_LE(layout.offsets[i] + blocks[i].bytes, layout.bytes);
    int64_t live = 0;
    for (size_t j = 0; j < blocks.size(); ++j) {
      // If two lives overlap, one begins within the other.
      if (blocks[i].first_step < blocks[j].first_step || blocks[i].first_step > blocks[j].last_step)
        continue;
      live += (blocks[j].bytes + 63) / 64 * 64;
      const int64_t begin = std::max(layout.offsets[i], layout.offsets[j]);
      const int64_t end =
          std::min(layout.offsets[i] + blocks[i].bytes, layout.offsets[j] + blocks[j].bytes);
      ASSERT_TRUE(i == j || begin >= end) << "blocks " << i << " and " << j << " overlap";
    }
    most_live = std::max(most_live, live);
  }
  EXPECT_EQ(layout.lower_bound_bytes, most_live);
}

void ExpectSound(const std::vector<Block>& blocks) { ExpectSound(blocks, PlanArena(blocks)); }

TEST(ArenaPlanner, LiveBlocksNeverOverlap) {
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    ExpectSound(RandomBlocks(random, seed % 60, 1 + seed % 12));
  }
}

TEST(ArenaPlanner, NorDoTheyInACrowd) {
  std::mt19937 random(1);
  ExpectSound(RandomBlocks(random, 900, 2000));
}

TEST(Stacking, HoldsForAnyOtherSizes) {
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<Block> blocks = RandomBlocks(random, seed % 60, 1 + seed % 12);
    // An empty block lies nowhere in the first layout, and may still grow.
    for (Block& block : blocks) block.bytes *= random() % 5 != 0 ? 1 : 0;
    const ArenaLayout first = PlanArena(blocks);
    const Stacking stacking(blocks, first);
    EXPECT_LE(stacking.Restack(blocks).bytes, first.bytes);
    for (Block& block : blocks) block.bytes = static_cast<int64_t>(random() % 5000);
    ExpectSound(blocks, stacking.Restack(blocks));
  }
}

TEST(ArenaPlanner, ImprovesOnLargestFirst) {
  // Largest first puts both ends at 0, which stacks the middle two above them.
  const std::vector<Block> chain = {{640, 0, 1}, {448, 1, 2}, {448, 2, 3}, {576, 3, 4}};
  EXPECT_EQ(PlanArena(chain).bytes, 640 + 448);
}

}  // namespace
}  // namespace quern
