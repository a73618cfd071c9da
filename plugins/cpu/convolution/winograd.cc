// Winograd for a filter that the batch shares.
#include <algorithm>
#include <format>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/common/packed_kernel.h"
#include "plugins/cpu/convolution/winograd_stages.h"
#include "plugins/sdk/subnormals.h"

namespace quern::cpu {
namespace {

// By tiles, each thread takes its own blocks through all three stages. By channels, the threads
// share a block and each reads only its own part of the filter, which suits small, deep layers.
enum class Split { kTiles, kChannels };

struct SplitBlocking : WinogradBlocking {
  SplitBlocking(const Layer& layer, int64_t tile_outputs, Split split)
      : WinogradBlocking(layer, tile_outputs, layer.output.batch), split(split) {
    if (split == Split::kChannels) {
      blocks = CeilDiv(tiles, kMaxBlockTiles);
      chunks = std::min(panels, std::max(RoundUp(chunks, layer.workers),
                                         layer.workers > 1 ? 4 * layer.workers : 1));
    } else if (layer.groups < 4 * layer.workers) {
      blocks = std::min(tiles, RoundUp(blocks, layer.workers));
    }
    ScratchLayout& block = split == Split::kTiles ? per_worker : shared;
    transformed = block.Add<float>(points * InputPointStride());
    direct = block.Add<bool>(kMaxBlockTiles);
    products = per_worker.Add<float>(points * ProductPointStride());
  }

  Split split;
  ScratchLayout shared, per_worker;
  Region<float> transformed, products;
  Region<bool> direct;
};

class WinogradKernel : public PackedKernel {
 public:
  WinogradKernel(const Layer& layer, const SplitBlocking& blocking)
      : stages_(layer, blocking), blocking_(blocking), groups_(layer.groups) {}

 private:
  using Block = WinogradStages::Block;

  void PackInto(const Call& call, std::byte* packed) const override {
    call.ParallelFor(groups_ * blocking_.panels, [&](int64_t task, int64_t) {
      stages_.TransformFilter(call, 0, task / blocking_.panels, task % blocking_.panels,
                              reinterpret_cast<float*>(packed) + task * blocking_.PanelFloats());
    });
  }

  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override {
    const auto scratch = [&](int64_t worker) {
      return workspace + blocking_.shared.bytes() + worker * blocking_.per_worker.bytes();
    };
    // The groups of the same tiles follow one another, since they share cache lines.
    const auto block_in = [&](int64_t index, std::byte* memory) {
      return Block{index % groups_,
                   0,
                   Share(blocking_.tiles, blocking_.blocks, index / groups_),
                   call.tensor(stages_.layer().input_index),
                   call.tensor(stages_.layer().output_index),
                   blocking_.transformed.In(memory),
                   blocking_.direct.In(memory)};
    };
    const auto finish = [&](const Block& block, int64_t chunk, int64_t worker) {
      const Share panels(blocking_.panels, blocking_.chunks, chunk);
      const float* filter =
          reinterpret_cast<const float*>(packed) +
          (block.group * blocking_.panels + panels.begin) * blocking_.PanelFloats();
      stages_.FinishChunk(call, filter, block, panels, blocking_.products.In(scratch(worker)));
    };
    if (blocking_.split == Split::kTiles) {
      return ParallelForProducts(
          call, groups_ * blocking_.blocks, [&](int64_t index, int64_t worker) {
            const Block block = block_in(index, scratch(worker));
            for (int64_t i = 0; i < block.tiles.count; ++i) stages_.TransformInput(block, i);
            for (int64_t chunk = 0; chunk < blocking_.chunks && !call.IsAbandoned(); ++chunk)
              finish(block, chunk, worker);
          });
    }
    for (int64_t index = 0; index < groups_ * blocking_.blocks; ++index) {
      const Block block = block_in(index, workspace);
      ParallelForProducts(call, block.tiles.count,
                          [&](int64_t i, int64_t) { stages_.TransformInput(block, i); });
      ParallelForProducts(call, blocking_.chunks,
                          [&](int64_t chunk, int64_t worker) { finish(block, chunk, worker); });
    }
  }

  const WinogradStages stages_;
  const SplitBlocking blocking_;
  const int64_t groups_;
};

double EstimateSeconds(const Layer& layer, const SplitBlocking& b, int64_t filter_bytes) {
  const bool by_tiles = b.split == Split::kTiles;
  const double arithmetic = Product(layer.groups, b.ProductCycles());
  const double weights = Product(filter_bytes, by_tiles ? layer.workers : 1) / kWeightBytesPerCycle;
  // Sharing a block sends it between the threads' caches.
  const double sharing = by_tiles ? 0 : Product(layer.groups, b.tiles, b.points, b.depth, 0.5);
  const double cycles = std::max(arithmetic, weights) + 0.2 * std::min(arithmetic, weights);
  return Seconds(cycles + Product(layer.groups, b.TransformCycles()) + sharing,
                 by_tiles ? layer.groups * b.blocks : b.chunks, layer.workers);
}

}  // namespace

void WinogradConvolution(const Problem& problem, Candidates& candidates) {
  const std::optional<Layer> parsed = ParseFloatLayer(problem);
  if (!parsed || parsed->per_sample) return;
  const Layer& layer = *parsed;
  std::string objection = WinogradObjection(layer.window);
  if (objection.empty()) objection = StrideObjection(layer);
  for (int64_t m : {2, 4, 6}) {
    for (Split split : {Split::kTiles, Split::kChannels}) {
      Candidate& candidate = candidates.emplace_back(Candidate{
          .name =
              std::format("winograd_f{}_by_{}", m, split == Split::kTiles ? "tiles" : "channels"),
          .category = QUERN_CATEGORY_WINOGRAD,
          .unusable_reason = objection});
      if (!objection.empty()) continue;
      const SplitBlocking blocking(layer, m, split);
      const int64_t bytes =
          layer.groups * blocking.panels * blocking.PanelFloats() * int64_t{sizeof(float)};
      candidate.estimated_seconds = EstimateSeconds(layer, blocking, bytes);
      candidate.workspace_bytes =
          blocking.shared.bytes() + problem.workers * blocking.per_worker.bytes();
      candidate.overwritable_inputs = layer.OverwritableInputs();
      candidate.create = sdk::Factory<WinogradKernel>(layer, blocking);
      PackedKernel::Declare(
          candidate, problem, layer.filter_index, bytes,
          std::format("winograd m={} groups={} flipped={}", m, layer.groups, layer.flipped));
    }
  }
}

}  // namespace quern::cpu
