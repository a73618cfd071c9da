// What the convolutions that are matrix products share: a row for each output pixel, and a column
// for each output channel.
#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include "plugins/cpu/common/packed_kernel.h"
#include "plugins/cpu/convolution/layer.h"
#include "plugins/cpu/gemm/gemm.h"
#include "plugins/sdk/convolution.h"

namespace quern::cpu {

// With a filter for each sample, each sample is a group.
GemmShape ProductShape(const sdk::Convolution& convolution, int64_t taps, int64_t depth);

// They round only a filter that is constant, since that is slow beside one use of it.
std::vector<GemmVariant> VariantsFor(const Problem& problem, const sdk::Convolution& convolution);

// Steps through the pixels of a batch of images in row-major order.
struct PixelCursor {
  PixelCursor(int64_t height, int64_t width, int64_t index)
      : n(index / width / height),
        y(index / width % height),
        x(index % width),
        height(height),
        width(width) {}
  PixelCursor(const sdk::Image& image, int64_t index)
      : PixelCursor(image.height, image.width, index) {}
  void Advance() {
    if (++x < width) return;
    x = 0;
    if (++y < height) return;
    y = 0;
    ++n;
  }

  int64_t n, y, x, height, width;
};

// Calls body(row, first, count) for each stretch of a block that lies in one row of the image.
template <typename Body>
void ForEachImageRow(int64_t height, int64_t width, const RowBlock& block, Body body) {
  PixelCursor first(height, width, block.begin);
  for (int64_t row = 0; row < block.count; first.Advance()) {
    const int64_t count = std::min(block.count - row, first.width - first.x);
    body(row, std::as_const(first), count);
    row += count;
    first.x += count - 1;
  }
}

template <typename Body>
void ForEachImageRow(const sdk::Image& image, const RowBlock& block, Body body) {
  ForEachImageRow(image.height, image.width, block, body);
}

// Points at the pixels x, x + step, ... of row y, or at `zeros` for those outside the image.
inline void PointAlongRow(const sdk::Image& image, const float* base, int64_t n, int64_t y,
                          int64_t x, int64_t step, const float* zeros,
                          std::span<const float*> pointers) {
  const bool row_inside = y >= 0 && y < image.height;
  const float* row = base + (row_inside ? image.Offset(n, y, 0) : 0);
  const int64_t width = row_inside ? image.width : 0, stride = image.pixel_stride;
  for (const float*& pointer : pointers) {
    pointer = x >= 0 && x < width ? row + x * stride : zeros;
    x += step;
  }
}

// For a convolution's epilogue, whose pointers PointAtOutputs sets.
inline Gemm::Operands EpilogueOperands(const sdk::Convolution& convolution, const Call& call,
                                       const std::byte* packed, std::byte* workspace) {
  const sdk::Epilogue& epilogue = convolution.epilogue;
  return {packed,
          workspace,
          call.tensor(epilogue.bias),
          convolution.per_sample ? 0 : convolution.group_outputs(),
          epilogue.addend >= 0,
          epilogue.clamp};
}

// The block with `begin` counted over the whole batch, and `group` among the filter's groups.
inline RowBlock InBatchTerms(const sdk::Convolution& convolution, RowBlock block) {
  if (convolution.per_sample) {
    block.begin +=
        std::exchange(block.group, 0) * convolution.output.height * convolution.output.width;
  }
  return block;
}

// For `count` rows of the block, which are the pixels at x, x + step, ... of one image row.
inline void PointAtOutputs(const sdk::Convolution& c, const Call& call, float* output,
                           const RowBlock& block, int64_t row, int64_t count, int64_t n, int64_t y,
                           int64_t x, int64_t step = 1) {
  const int64_t channel = block.group * c.group_outputs();
  PointEvenly(block.outputs + row, count, output + c.output.Offset(n, y, x, channel),
              step * c.output.pixel_stride);
  if (const float* addend = call.tensor(c.epilogue.addend)) {
    PointEvenly(block.addends + row, count, addend + c.addend.Offset(n, y, x, channel),
                step * c.addend.pixel_stride);
  }
}

// The sum runs over filter rows, filter columns and channels, in that order, so that all of these
// algorithms share their packed filters.
class GemmConvolution : public PackedKernel {
 public:
  // A way to run a layer, before there is a kernel.
  struct Method {
    Gemm gemm;
    double estimated_seconds;
    std::function<std::unique_ptr<GemmConvolution>()> create;
  };

  GemmConvolution(const Layer& layer, const Gemm& gemm);

  // Fills in the members that follow from the method.
  static void Declare(Candidate& candidate, const Problem& problem, const Layer& layer,
                      Method method);

  void PackInto(const Call& call, std::byte* packed) const override;
  // For a layer with one group: some pixels, on the calling thread. The images are laid out as the
  // layer says.
  void RunAlone(const Call& call, const std::byte* packed, std::byte* workspace, const float* input,
                float* output, sdk::Range pixels) const;

 protected:
  // Sets block.inputs for the output pixels from block.begin on.
  virtual void PointAtInputs(const Call& call, const float* input, const RowBlock& block) const = 0;

  const Layer convolution_;

 private:
  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override;
  void Point(const Call& call, const float* input, float* output, const RowBlock& rows) const;
  void SeparateGroups(const Gemm::Operands& operands, const RowBlock& block,
                      sdk::Range columns) const;
  void Finish(const Call& call, const RowBlock& rows, sdk::Range columns) const;

  const Gemm gemm_;
  WeightLayout filter_;
};

// These two are also stages of banded layers.
GemmConvolution::Method ImplicitGemm(const Layer& layer, const GemmVariant& variant);
GemmConvolution::Method StagedRows(const Layer& layer, const GemmVariant& variant);
// Why StagedRows cannot take the layer, or empty.
std::string StagedRowsObjection(const Layer& layer);

}  // namespace quern::cpu
