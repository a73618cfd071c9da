#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/dot.h"
#include "plugins/cpu/matmul/product.h"

namespace quern::cpu {
namespace {

class NaiveMatMulKernel : public sdk::Kernel {
 public:
  explicit NaiveMatMulKernel(MatrixProduct product)
      : product_(std::move(product)),
        left_(product_.left.tensor),
        right_(product_.right.tensor),
        codec_(product_.output.tensor) {}

  void Run(const Call& call) const override {
    const MatrixProduct& p = product_;
    const void *bias = call.tensor(p.epilogue.bias), *addend = call.tensor(p.epilogue.addend);
    call.ParallelFor(p.batch * p.rows * p.columns, [&](int64_t index, int64_t) {
      const int64_t column = index % p.columns, row = index / p.columns % p.rows;
      const int64_t matrix = index / p.columns / p.rows;
      double value = Dot(
          p.depth,
          {left_, call.tensor(p.left_index), p.left.Offset(matrix, row, 0), p.left.column_stride},
          {right_, call.tensor(p.right_index), p.right.Offset(matrix, 0, column),
           p.right.row_stride});
      const int64_t at = p.output.Offset(matrix, row, column);
      const auto finish = [&](auto sum) {
        const int64_t bytes = codec_.bits() / 8, pixel = index / p.columns;
        p.tail.Apply(call, {pixel, pixel + 1}, {column, column + 1}, Rows::Of(&sum),
                     {call.tensor<std::byte>(p.output_index) + at * bytes, 0, bytes});
      };
      if (!p.left.tensor.is_float()) {
        const auto sum = static_cast<int64_t>(value);
        return p.tail.empty() ? codec_.StoreInteger(call.tensor(p.output_index), at, sum)
                              : finish(static_cast<int32_t>(sum));
      }
      if (bias != nullptr) value += codec_.Real(bias, column);
      if (addend != nullptr) value += codec_.Real(addend, p.addend.Offset(matrix, row, column));
      value = p.epilogue.clamp(value);
      p.tail.empty() ? codec_.StoreReal(call.tensor(p.output_index), at, value)
                     : finish(static_cast<float>(value));
    });
  }

 private:
  const MatrixProduct product_;
  const Codec left_, right_, codec_;
};

}  // namespace

void NaiveMatMul(const Problem& problem, Candidates& candidates) {
  const std::optional<MatrixProduct> product = MatrixProduct::Parse(problem);
  if (product) candidates.push_back(Naive<NaiveMatMulKernel>(*product));
}

}  // namespace quern::cpu
