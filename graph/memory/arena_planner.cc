#include "graph/memory/arena_planner.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

namespace quern {
namespace {

// These keep planning linear in the number of blocks, whatever the graph.
constexpr size_t kMaxLiveBlocks = 256;
constexpr size_t kMaxAttempts = 64;
constexpr size_t kOverlapVisitBudget = 1 << 20;

int64_t Aligned(int64_t bytes) {
  return (bytes + kArenaAlignment - 1) / kArenaAlignment * kArenaAlignment;
}

struct Overlaps {
  // For each block, those that are live together with it.
  std::vector<std::vector<size_t>> neighbours;
  size_t count = 0;
  // Long-lived blocks in a crowd, which get memory of their own instead of a search.
  std::vector<bool> unshared;
};

Overlaps FindOverlaps(std::span<const Block> blocks) {
  std::vector<size_t> by_start(blocks.size());
  std::iota(by_start.begin(), by_start.end(), 0);
  std::ranges::stable_sort(by_start, {}, [&](size_t i) { return blocks[i].first_step; });
  Overlaps overlaps{.neighbours{blocks.size()}, .unshared = std::vector<bool>(blocks.size())};
  std::vector<size_t> live;
  for (size_t block : by_start) {
    std::erase_if(live, [&](size_t i) { return blocks[i].last_step < blocks[block].first_step; });
    if (live.size() == kMaxLiveBlocks) {
      const auto longest =
          std::ranges::max_element(live, {}, [&](size_t i) { return blocks[i].last_step; });
      overlaps.unshared[*longest] = true;
      live.erase(longest);
    }
    for (size_t other : live) {
      overlaps.neighbours[block].push_back(other);
      overlaps.neighbours[other].push_back(block);
    }
    overlaps.count += live.size();
    live.push_back(block);
  }
  return overlaps;
}

// Gives each block in turn the lowest offset that is free throughout its life.
ArenaLayout PlaceInOrder(std::span<const Block> blocks, const Overlaps& overlaps,
                         const std::vector<size_t>& order) {
  constexpr int64_t kUnplaced = -1;
  ArenaLayout layout{std::vector<int64_t>(blocks.size(), kUnplaced)};
  std::vector<std::pair<int64_t, int64_t>> taken;
  for (size_t block : order) {
    taken.clear();
    for (size_t other : overlaps.neighbours[block]) {
      const int64_t offset = layout.offsets[other];
      if (offset != kUnplaced) taken.emplace_back(offset, offset + Aligned(blocks[other].bytes));
    }
    std::ranges::sort(taken);
    int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (offset + blocks[block].bytes <= begin) break;
      offset = std::max(offset, end);
    }
    layout.offsets[block] = offset;
    layout.bytes = std::max(layout.bytes, offset + Aligned(blocks[block].bytes));
  }
  return layout;
}

}  // namespace

int64_t ArenaLowerBound(std::span<const Block> blocks) {
  int64_t steps = 0;
  for (const Block& block : blocks) steps = std::max(steps, block.last_step + 1);
  std::vector<int64_t> changes(steps + 1);
  for (const Block& block : blocks) {
    changes[block.first_step] += Aligned(block.bytes);
    changes[block.last_step + 1] -= Aligned(block.bytes);
  }
  int64_t live = 0, peak = 0;
  for (int64_t change : changes) peak = std::max(peak, live += change);
  return peak;
}

Stacking::Stacking(std::span<const Block> blocks, const ArenaLayout& layout) {
  std::vector<uint32_t> upwards(blocks.size());
  std::iota(upwards.begin(), upwards.end(), 0);
  // An empty block goes to the bottom, where it lifts nothing.
  std::ranges::stable_sort(
      upwards, {}, [&](uint32_t i) { return blocks[i].bytes == 0 ? -1 : layout.offsets[i]; });
  // From each step on, until the next entry: the highest block so far.
  std::map<int64_t, std::optional<uint32_t>> skyline = {{0, std::nullopt}};
  const auto cut_at = [&](int64_t step) {
    return skyline.try_emplace(step, std::prev(skyline.upper_bound(step))->second).first;
  };
  for (uint32_t block : upwards) {
    const auto begin = cut_at(blocks[block].first_step), end = cut_at(blocks[block].last_step + 1);
    for (auto below = begin; below != end; ++below) {
      if (below->second) contacts_.push_back({block, *below->second});
    }
    begin->second = block;
    skyline.erase(std::next(begin), end);
  }
}

ArenaLayout Stacking::Restack(std::span<const Block> blocks) const {
  ArenaLayout layout{std::vector<int64_t>(blocks.size()), 0, ArenaLowerBound(blocks)};
  const auto top = [&](size_t i) { return layout.offsets[i] + Aligned(blocks[i].bytes); };
  for (const auto [upper, lower] : contacts_)
    layout.offsets[upper] = std::max(layout.offsets[upper], top(lower));
  for (size_t i = 0; i < blocks.size(); ++i) layout.bytes = std::max(layout.bytes, top(i));
  return layout;
}

ArenaLayout PlanArena(std::span<const Block> blocks) {
  const int64_t lower_bound = ArenaLowerBound(blocks);
  const Overlaps overlaps = FindOverlaps(blocks);
  std::vector<size_t> order;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (!overlaps.unshared[i]) order.push_back(i);
  }
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return blocks[i].bytes; });

  ArenaLayout best = PlaceInOrder(blocks, overlaps, order);
  ArenaLayout latest = best;
  const size_t attempts =
      std::min(kMaxAttempts, kOverlapVisitBudget / (overlaps.count + blocks.size() + 1));
  for (size_t attempt = 0; attempt < attempts && best.bytes > lower_bound; ++attempt) {
    std::ranges::stable_partition(order, [&](size_t i) {
      return latest.offsets[i] + Aligned(blocks[i].bytes) == latest.bytes;
    });
    latest = PlaceInOrder(blocks, overlaps, order);
    if (latest.bytes < best.bytes) best = latest;
  }

  for (size_t i = 0; i < blocks.size(); ++i) {
    if (!overlaps.unshared[i]) continue;
    best.offsets[i] = best.bytes;
    best.bytes += Aligned(blocks[i].bytes);
  }
  best.lower_bound_bytes = lower_bound;
  return best;
}

}  // namespace quern
