// A matrix product with any strides, one output element to a thread.
#include "plugins/cuda/common/floats.cuh"
#include "plugins/cuda/common/indexing.h"
#include "plugins/sdk/stacks.h"

namespace quern::cuda {
namespace {

template <typename T>
struct Matrix {
  Matrix(T* elements, const sdk::Matrices& matrices)
      : data(elements), row_stride(matrices.row_stride), column_stride(matrices.column_stride) {}

  constexpr T& At(int first, int row, int column) const {
    return data[first + row * row_stride + column * column_stride];
  }

  T* data;
  int64_t row_stride, column_stride;
};

template <typename T>
struct MultiplyElement {
  __device__ void operator()(int index) const {
    const int column = by_columns.Split(index), row = by_rows.Split(index);
    const int first_left = stacks.Offset(sdk::Stacks::kLeft, index),
              first_right = stacks.Offset(sdk::Stacks::kRight, index);
    float sum = 0;
    for (int k = 0; k < depth; ++k) {
      sum = fmaf(static_cast<float>(left.At(first_left, row, k)),
                 static_cast<float>(right.At(first_right, k, column)), sum);
    }
    if (bias != nullptr) sum += static_cast<float>(bias[column]);
    if (addend.data != nullptr)
      sum += static_cast<float>(addend.At(stacks.Offset(sdk::Stacks::kAddend, index), row, column));
    output.At(stacks.Offset(sdk::Stacks::kOutput, index), row, column) = static_cast<T>(clamp(sum));
  }

  Matrix<T> left, right, addend, output;
  const T* bias;
  Walk<sdk::Stacks::kOperands> stacks;
  Divisor by_columns, by_rows;
  int depth;
  sdk::Clamp clamp;
};

}  // namespace

void DirectMatMul(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::MatMul> parsed = sdk::MatMul::Parse(problem);
  if (!parsed || !IsAllFloat(problem)) return;
  const Walk<sdk::Stacks::kOperands> stacks(sdk::Stacks::Of(*parsed));
  AddReference(candidates, [m = *parsed, stacks](const Call& call) {
    WithFloatType(m.output.tensor.data_type, [&]<typename T>() {
      LaunchForEach(call, m.batch * m.rows * m.columns,
                    MultiplyElement<T>{{call.tensor<T>(m.left_index), m.left},
                                       {call.tensor<T>(m.right_index), m.right},
                                       {call.tensor<T>(m.epilogue.addend), m.addend},
                                       {call.tensor<T>(m.output_index), m.output},
                                       call.tensor<T>(m.epilogue.bias),
                                       stacks,
                                       Divisor(m.columns),
                                       Divisor(m.rows),
                                       static_cast<int>(m.depth),
                                       m.epilogue.clamp});
    });
  });
}

}  // namespace quern::cuda
