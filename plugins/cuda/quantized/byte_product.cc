#include "plugins/cuda/quantized/byte_product.h"

namespace quern::cuda {

std::optional<ByteProduct> ByteProduct::Parse(const Problem& problem) {
  const std::string& name = problem.operations[0].name;
  const bool is_convolution = name.ends_with("Convolution") || name == "ConvolutionBackwardData";
  const bool lists_zeros = name == "IntegerConvolution" || name == "IntegerMatMul";
  if (problem.operations.size() > 1 || !(lists_zeros || is_convolution || name == "MatMul") ||
      sdk::ElementBytes(problem.tensors[0].data_type) != 1) {
    return {};
  }
  ByteProduct product{problem};
  sdk::Operation& operation = product.plain.operations[0];
  const auto input = [&](size_t i) {
    return i < operation.inputs.size() ? int64_t{operation.inputs[i]} : -1;
  };
  if (!lists_zeros) {
    product.bias = input(2);
    return product;
  }
  std::tie(product.left_zero, product.right_zero, product.left_scale, product.right_scale) =
      std::tuple(input(2), input(3), input(4), input(5));
  operation.name = is_convolution ? "Convolution" : "MatMul";
  operation.inputs.resize(2);
  return product;
}

}  // namespace quern::cuda
