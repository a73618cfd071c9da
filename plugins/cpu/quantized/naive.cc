// IntegerMatMul, IntegerConvolution and BlockMatMul, one output element at a time.
#include "plugins/cpu/quantized/block_tile.h"
#include "plugins/cpu/quantized/operands.h"

namespace quern::cpu {
namespace {

struct ProductElement {
  ProductElement(const sdk::MatMul& p, int64_t index)
      : pixel(index / p.columns),
        matrix(pixel / p.rows),
        row(pixel % p.rows),
        column(index % p.columns) {}

  int64_t pixel, matrix, row, column;
};

// Takes a float or an int32 through the tail, if there is one, to this offset in the output.
template <typename T>
void StoreThroughTail(const Call& call, const PixelChain& tail, int64_t pixel, int64_t channel,
                      T value, std::byte* output, int64_t offset, int64_t bytes) {
  if (tail.empty()) {
    reinterpret_cast<T*>(output)[offset] = value;
    return;
  }
  tail.Apply(call, {pixel, pixel + 1}, {channel, channel + 1}, Rows::Of(&value),
             {output + offset * bytes, 0, bytes});
}

template <typename T>
void StoreProductElement(const Call& call, const MatrixProduct& p, const ProductElement& at,
                         T value) {
  if constexpr (std::is_same_v<T, float>) {
    if (const float* bias = call.tensor(p.epilogue.bias)) value += bias[at.column];
    if (const float* addend = call.tensor(p.epilogue.addend))
      value += addend[p.addend.Offset(at.matrix, at.row, at.column)];
    value = p.epilogue.clamp(value);
  }
  StoreThroughTail(call, p.tail, at.pixel, at.column, value, call.tensor<std::byte>(p.output_index),
                   p.output.Offset(at.matrix, at.row, at.column),
                   sdk::ElementBytes(p.output.tensor.data_type));
}

// Runs of evenly spaced bytes, less the zero points for one column.
class ByteDifferences {
 public:
  ByteDifferences(const Call& call, const ByteOperands& operands, int64_t column)
      : operands_(operands), left_zero_(operands.LeftZero(call)) {
    operands.RightZeros(call, {column, column + 1}, &right_zero_);
  }

  int64_t Dot(int64_t count, const uint8_t* left, int64_t left_stride, const uint8_t* right,
              int64_t right_stride) const {
    int64_t sum = 0;
    for (int64_t k = 0; k < count; ++k) {
      sum += int64_t{operands_.Left(left[k * left_stride]) - left_zero_} *
             (operands_.Right(right[k * right_stride]) - right_zero_);
    }
    return sum;
  }

 private:
  const ByteOperands& operands_;
  int32_t left_zero_, right_zero_ = 0;
};

class NaiveIntegerMatMulKernel : public sdk::Kernel {
 public:
  NaiveIntegerMatMulKernel(const Problem& problem, MatrixProduct product)
      : product_(std::move(product)), operands_(problem) {}

  void Run(const Call& call) const override {
    const MatrixProduct& p = product_;
    call.ParallelFor(p.batch * p.rows * p.columns, [&](int64_t index, int64_t) {
      const ProductElement at(p, index);
      const auto sum = static_cast<int32_t>(
          ByteDifferences(call, operands_, at.column)
              .Dot(p.depth,
                   call.tensor<uint8_t>(p.left_index) + p.left.Offset(at.matrix, at.row, 0),
                   p.left.column_stride,
                   call.tensor<uint8_t>(p.right_index) + p.right.Offset(at.matrix, 0, at.column),
                   p.right.row_stride));
      if (!operands_.scales()) return StoreProductElement(call, p, at, sum);
      float factor = 0;
      operands_.Factors(call, {at.column, at.column + 1}, &factor);
      StoreProductElement(call, p, at, static_cast<float>(sum) * factor);
    });
  }

 private:
  const MatrixProduct product_;
  const ByteOperands operands_;
};

class NaiveIntegerConvolutionKernel : public sdk::Kernel {
 public:
  NaiveIntegerConvolutionKernel(const Problem& problem, Layer layer)
      : layer_(std::move(layer)),
        operands_(problem),
        output_bytes_(sdk::ElementBytes(problem.output().data_type)) {}

  void Run(const Call& call) const override {
    const sdk::Image& output = layer_.output;
    call.ParallelFor(output.pixels(), [&](int64_t pixel, int64_t) {
      const int64_t x = pixel % output.width, y = pixel / output.width % output.height,
                    n = pixel / output.width / output.height;
      for (int64_t channel = 0; channel < output.channels; ++channel) {
        StoreThroughTail(call, layer_.tail, pixel, channel, Sum(call, n, y, x, channel),
                         call.tensor<std::byte>(layer_.output_index),
                         output.Offset(n, y, x, channel), output_bytes_);
      }
    });
  }

 private:
  int32_t Sum(const Call& call, int64_t n, int64_t y, int64_t x, int64_t channel) const {
    const Layer& c = layer_;
    const ByteDifferences differences(call, operands_, channel);
    const int64_t first_input = channel / c.group_outputs() * c.group_inputs();
    int64_t sum = 0;
    for (int64_t tap = 0; tap < c.window.taps(); ++tap) {
      const int64_t ky = tap / c.window.x.taps, kx = tap % c.window.x.taps;
      const int64_t input_y = c.InputPosition(c.window.y, y, ky, c.input.height),
                    input_x = c.InputPosition(c.window.x, x, kx, c.input.width);
      if (input_y < 0 || input_x < 0) continue;
      sum += differences.Dot(
          c.group_inputs(),
          call.tensor<uint8_t>(c.input_index) + c.input.Offset(n, input_y, input_x, first_input),
          c.input.channel_stride,
          call.tensor<uint8_t>(c.filter_index) + c.FilterOffset(0, channel) + c.TapOffset(ky, kx),
          c.filter.channel_stride);
    }
    return static_cast<int32_t>(sum);
  }

  const Layer layer_;
  const ByteOperands operands_;
  const int64_t output_bytes_;
};

class NaiveBlockMatMulKernel : public sdk::Kernel {
 public:
  NaiveBlockMatMulKernel(MatrixProduct product, BlockOperands operands)
      : product_(std::move(product)), operands_(std::move(operands)) {}

  void Run(const Call& call) const override {
    const MatrixProduct& p = product_;
    call.ParallelFor(p.batch * p.rows * p.columns, [&](int64_t index, int64_t) {
      const ProductElement at(p, index);
      const float* row = call.tensor(p.left_index) + p.left.Offset(at.matrix, at.row, 0);
      double sum = 0;
      for (int64_t block = 0; block < operands_.scales.shape[1]; ++block)
        sum += SumBlock(call, row, at.column, block);
      StoreProductElement(call, p, at, static_cast<float>(sum));
    });
  }

 private:
  double SumBlock(const Call& call, const float* row, int64_t column, int64_t block) const {
    const int64_t begin = block * operands_.block_terms, stride = product_.left.column_stride,
                  end = std::min(begin + operands_.block_terms, operands_.depth);
    float peak = 0;
    for (int64_t k = begin; k < end && !std::isnan(peak); ++k)
      peak = std::max(std::abs(row[k * stride]), peak);
    const BlockRounding rounding(peak);
    const double zero = operands_.Zero(call, column, block);
    double sum = 0;
    for (int64_t k = begin; k < end; ++k) {
      double left = row[k * stride];
      if (operands_.rounds_left)
        left = double{std::nearbyint(row[k * stride] * rounding.inverse)} * rounding.scale;
      sum += left * (operands_.Code(call, column, k) - zero);
    }
    return sum * operands_.Scale(call, column, block);
  }

  const MatrixProduct product_;
  const BlockOperands operands_;
};

}  // namespace

void NaiveQuantizedProducts(const Problem& problem, Candidates& candidates) {
  const std::string& name = problem.operations[0].name;
  if (name == "IntegerConvolution") {
    if (const std::optional<Layer> layer = ParseLayer(WithPlainProduct(problem)))
      candidates.push_back(Naive<NaiveIntegerConvolutionKernel>(problem, *layer));
  } else if (name == "IntegerMatMul") {
    if (const auto product = MatrixProduct::Parse(WithPlainProduct(problem)))
      candidates.push_back(Naive<NaiveIntegerMatMulKernel>(problem, *product));
  } else if (const std::optional<BlockOperands> operands = BlockOperands::Parse(problem)) {
    if (const auto product = MatrixProduct::Parse(WithPlainProduct(problem, *operands)))
      candidates.push_back(Naive<NaiveBlockMatMulKernel>(*product, *operands));
  }
}

}  // namespace quern::cpu
