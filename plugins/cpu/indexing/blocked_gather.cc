// Gathers a block of two axes at a time, so that short rows cost little more than long ones.

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/bytes.h"
#include "plugins/cpu/indexing/index_guard.h"
#include "plugins/sdk/gathering.h"

namespace quern::cpu {
namespace {

// The axis that makes blocks with the rows: the nearest that is long enough, or else the longest.
// It is 0 if there is no other.
size_t SecondAxisOfBlocks(const sdk::StridedLoop& loop) {
  constexpr int64_t kEnoughElements = 64;
  const std::vector<sdk::StridedLoop::Axis>& axes = loop.axes();
  size_t longest = 0;
  for (size_t i = 1; i < axes.size(); ++i) {
    if (axes[0].extent * axes[i].extent >= kEnoughElements) return i;
    if (longest == 0 || axes[i].extent > axes[longest].extent) longest = i;
  }
  return longest;
}

template <typename Element, typename Index>
class BlockedGatherKernel : public sdk::Kernel {
 public:
  explicit BlockedGatherKernel(const sdk::Gathering& gathering)
      : BlockedGatherKernel(gathering, SecondAxisOfBlocks(gathering.elements)) {}

  void Run(const Call& call) const override {
    IndexGuard guard(extent_);
    const int64_t across = CeilDiv(row_.extent, block_width_),
                  down = CeilDiv(column_.extent, block_height_),
                  blocks = planes_.elements() * down * across,
                  grain = kTaskElements / (block_width_ * block_height_);
    call.ParallelFor(CeilDiv(blocks, grain), [&](int64_t task, int64_t) {
      for (int64_t block = task * grain; block < std::min(blocks, (task + 1) * grain); ++block) {
        const sdk::StridedLoop::Offsets plane = planes_.OffsetsOf(block / (down * across));
        const int64_t x = block % across * block_width_, y = block / across % down * block_height_;
        const auto at = [&](size_t operand) {
          return plane[operand] + y * column_.strides[operand] + x * row_.strides[operand];
        };
        GatherBlock(call.tensor<Element>(2) + at(0), call.tensor<Element>(0) + at(1),
                    call.tensor<Index>(1) + at(2), std::min(block_height_, column_.extent - y),
                    std::min(block_width_, row_.extent - x), guard.checker());
      }
    });
    guard.ThrowIfAnyStrayed();
  }

 private:
  static constexpr int64_t kTaskElements = 1 << 13;

  BlockedGatherKernel(const sdk::Gathering& gathering, size_t second)
      : row_(gathering.elements.row()),
        column_(second == 0 ? sdk::StridedLoop::Axis() : gathering.elements.axes()[second]),
        planes_(second == 0 ? gathering.elements.Without({0})
                            : gathering.elements.Without({0, second})),
        block_width_(std::min(row_.extent, kTaskElements)),
        block_height_(std::min(column_.extent, kTaskElements / block_width_)),
        extent_(gathering.extent),
        stride_(gathering.stride) {}

  void GatherBlock(Element* output, const Element* data, const Index* indices, int64_t height,
                   int64_t width, IndexGuard::Checker checked) const {
    const int64_t output_step = row_.strides[0], data_step = row_.strides[1],
                  index_step = row_.strides[2], stride = stride_;
    const bool copies_rows = output_step == 1 && data_step == 1 && width >= 8;
    // A loop along so short a row would spend its time starting and ending.
    if (width <= 4 && height > width) {
      const int64_t output_gap = column_.strides[0], data_gap = column_.strides[1],
                    index_gap = column_.strides[2];
      for (; width > 0; --width, output += output_step, data += data_step, indices += index_step) {
        for (int64_t y = 0; y < height; ++y)
          output[y * output_gap] = data[y * data_gap + checked(indices[y * index_gap]) * stride];
      }
      return;
    }
    for (int64_t y = 0; y < height; ++y) {
      Element* to = output + y * column_.strides[0];
      const Element* from = data + y * column_.strides[1];
      const Index* index = indices + y * column_.strides[2];
      if (index_step != 0) {
        for (int64_t x = 0; x < width; ++x)
          to[x * output_step] = from[x * data_step + checked(index[x * index_step]) * stride];
        continue;
      }
      // As in an embedding, the whole row comes from one place.
      from += checked(*index) * stride;
      if (copies_rows) {
        CopyBytes(to, from, width * sizeof(Element));
      } else {
        for (int64_t x = 0; x < width; ++x) to[x * output_step] = from[x * data_step];
      }
    }
  }

  const sdk::StridedLoop::Axis row_, column_;
  const sdk::StridedLoop planes_;
  const int64_t block_width_, block_height_, extent_, stride_;
};

template <typename Index>
std::unique_ptr<sdk::Kernel> MakeBlockedGather(const sdk::Gathering& gathering) {
  const int64_t bytes = gathering.element_bytes;
  if (bytes == 1) return std::make_unique<BlockedGatherKernel<uint8_t, Index>>(gathering);
  if (bytes == 2) return std::make_unique<BlockedGatherKernel<uint16_t, Index>>(gathering);
  if (bytes == 4) return std::make_unique<BlockedGatherKernel<uint32_t, Index>>(gathering);
  return std::make_unique<BlockedGatherKernel<uint64_t, Index>>(gathering);
}

}  // namespace

void BlockedGather(const Problem& problem, Candidates& candidates) {
  std::optional<sdk::Gathering> parsed = sdk::Gathering::Parse(problem);
  if (!parsed) return;
  candidates.push_back({.name = "blocked", .create = [gathering = *std::move(parsed)] {
                          return gathering.has_wide_indices ? MakeBlockedGather<int64_t>(gathering)
                                                            : MakeBlockedGather<int32_t>(gathering);
                        }});
}

}  // namespace quern::cpu
