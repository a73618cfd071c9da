// 8-bit convolutions and products with any strides, one output element to a thread.
#include "plugins/cuda/common/indexing.h"
#include "plugins/cuda/quantized/byte_terms.cuh"
#include "plugins/sdk/stacks.h"

namespace quern::cuda {
namespace {

struct ConvolveDifferences {
  __device__ void operator()(int index) const {
    const Position at = walk.At(index);
    const int left_zero = terms.left.Zero(), right_zero = terms.right.Zero(at.channel);
    const int64_t depth = c.group_inputs(), first_input = at.channel / c.group_outputs() * depth;
    uint32_t sum = 0;
    for (int64_t ky = 0; ky < c.window.y.taps; ++ky) {
      const int64_t y = c.InputPosition(c.window.y, at.y, ky, c.input.height);
      for (int64_t kx = 0; kx < c.window.x.taps && y >= 0; ++kx) {
        const int64_t x = c.InputPosition(c.window.x, at.x, kx, c.input.width);
        const int64_t pixel = c.input.Offset(at.n, y, x),
                      tap = c.FilterOffset(0, at.channel) + c.TapOffset(ky, kx);
        for (int64_t i = 0; i < depth && x >= 0; ++i) {
          sum += (terms.left[pixel + c.input.ChannelOffset(first_input + i)] - left_zero) *
                 (terms.right[tap + c.FilterDepthOffset(i)] - right_zero);
        }
      }
    }
    terms.Store(c.output.Offset(at.n, at.y, at.x) + c.output.ChannelOffset(at.channel), at.channel,
                sum);
  }

  ByteTerms terms;
  sdk::Convolution c;
  ImageWalk walk;
};

struct MultiplyDifferences {
  struct Steps {
    explicit Steps(const sdk::Matrices& matrices)
        : row(matrices.row_stride), column(matrices.column_stride) {}
    int64_t row, column;
  };

  __device__ void operator()(int index) const {
    const int column = by_columns.Split(index), row = by_rows.Split(index);
    const int left_zero = terms.left.Zero(), right_zero = terms.right.Zero(column);
    const int64_t first_left = stacks.Offset(sdk::Stacks::kLeft, index) + row * left.row,
                  first_right = stacks.Offset(sdk::Stacks::kRight, index) + column * right.column;
    uint32_t sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += (terms.left[first_left + k * left.column] - left_zero) *
             (terms.right[first_right + k * right.row] - right_zero);
    terms.Store(
        stacks.Offset(sdk::Stacks::kOutput, index) + row * output.row + column * output.column,
        column, sum);
  }

  ByteTerms terms;
  Steps left, right, output;
  Walk<sdk::Stacks::kOperands> stacks;
  Divisor by_columns, by_rows;
  int64_t depth;
};

}  // namespace

void DirectByteProduct(const Problem& problem, Candidates& candidates) {
  const std::optional<ByteProduct> product = ByteProduct::Parse(problem);
  if (!product) return;
  if (const std::optional<sdk::Convolution> parsed = sdk::Convolution::ParseAny(product->plain)) {
    AddReference(candidates, [p = *product, c = *parsed](const Call& call) {
      const ImageWalk walk(c.output);
      LaunchForEach(call, walk.count(), ConvolveDifferences{{call, p}, c, walk});
    });
  } else if (const std::optional<sdk::MatMul> matmul = sdk::MatMul::Parse(product->plain)) {
    AddReference(candidates, [p = *product, m = *matmul](const Call& call) {
      using Steps = MultiplyDifferences::Steps;
      LaunchForEach(call, m.batch * m.rows * m.columns,
                    MultiplyDifferences{{call, p},
                                        Steps(m.left),
                                        Steps(m.right),
                                        Steps(m.output),
                                        Walk<sdk::Stacks::kOperands>(sdk::Stacks::Of(m)),
                                        Divisor(m.columns),
                                        Divisor(m.rows),
                                        m.depth});
    });
  }
}

}  // namespace quern::cuda
