#include "plugins/sdk/matmul.h"

#include <algorithm>

namespace quern::sdk {

Matrices::Matrices(const Tensor& source, Dims batch_shape) {
  batch_shape.insert(batch_shape.end(), source.shape.end() - 2, source.shape.end());
  tensor = source.BroadcastTo(batch_shape);
  row_stride = tensor.strides[tensor.rank() - 2];
  column_stride = tensor.strides.back();
}

int64_t Matrices::BatchOffset(int64_t index) const {
  int64_t offset = 0;
  for (int64_t axis = tensor.rank() - 3; axis >= 0; --axis) {
    offset += index % tensor.shape[axis] * tensor.strides[axis];
    index /= tensor.shape[axis];
  }
  return offset;
}

bool Matrices::IsOneMatrix() const {
  return std::all_of(tensor.strides.begin(), tensor.strides.end() - 2,
                     [](int64_t stride) { return stride == 0; });
}

std::optional<MatMul> MatMul::Parse(const Problem& problem) {
  std::optional<MatMul> product = ParseStart(problem);
  if (product && product->epilogue.end != problem.operations.size()) return {};
  return product;
}

std::optional<MatMul> MatMul::ParseStart(const Problem& problem, std::string_view op) {
  const Operation& operation = problem.operations[0];
  if (!operation.Is(op, {})) return {};
  const Tensor &left = problem.tensors[operation.inputs[0]], &output = problem.output();
  const std::optional<Epilogue> epilogue = Epilogue::Parse(problem, 0, output.rank() - 1, -1);
  if (!epilogue || problem.tensors[operation.outputs[0]].shape != output.shape) return {};
  const Dims batch_shape(output.shape.begin(), output.shape.end() - 2);
  const int64_t rows = output.shape[output.rank() - 2], columns = output.shape.back();
  MatMul product{
      .left = Matrices(left, batch_shape),
      .right = Matrices(problem.tensors[operation.inputs[1]], batch_shape),
      .output = Matrices(output, batch_shape),
      .left_index = operation.inputs[0],
      .right_index = operation.inputs[1],
      .output_index = static_cast<int64_t>(problem.input_count),
      .batch = output.elements() / (rows * columns),
      .rows = rows,
      .depth = left.shape.back(),
      .columns = columns,
      .epilogue = *epilogue,
      .workers = problem.workers,
  };
  if (epilogue->addend >= 0) {
    product.addend =
        Matrices(problem.tensors[epilogue->addend].BroadcastTo(output.shape), batch_shape);
  }
  return product;
}

}  // namespace quern::sdk
