#include "plugins/sdk/matmul.h"

#include "plugins/onednn/primitive.h"

namespace quern::onednn {
namespace {

// With extent 1 on the leading axes that it is broadcast along.
Description Unbroadcast(const sdk::Matrices& matrices) {
  sdk::Dims shape = matrices.tensor.shape;
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    if (matrices.tensor.strides[axis] == 0) shape[axis] = 1;
  }
  return Describe(shape, matrices.tensor.strides, /*channels_last=*/false);
}

}  // namespace

void MatMul(const sdk::Problem& problem, sdk::Candidates& candidates) {
  const std::optional<sdk::MatMul> product = sdk::MatMul::Parse(problem);
  if (!product || !problem.IsAll(QUERN_FLOAT32)) return;
  const sdk::MatMul& p = *product;
  const bool has_addend = p.epilogue.addend >= 0;
  const bool dense = problem.tensors[p.left_index].IsRowMajor() && problem.output().IsRowMajor() &&
                     (!has_addend || p.addend.tensor.IsRowMajor());
  const auto describe = [p](const dnnl::primitive_attr& attributes) -> dnnl::primitive_desc {
    sdk::Dims row(p.output.tensor.rank(), 1);
    row.back() = p.columns;
    const Description bias =
        p.epilogue.bias < 0 ? Description() : Describe(row, sdk::Dims(row.size(), 1), false);
    return dnnl::matmul::primitive_desc(Engine(), Unbroadcast(p.left),
                                        AnyLayout(Unbroadcast(p.right).get_dims()), bias,
                                        Unbroadcast(p.output), attributes);
  };
  AddCandidate(problem,
               {.name = "matmul",
                .category = QUERN_CATEGORY_MATMUL,
                .objection = dense ? "" : "needs dense, row-major matrices",
                .describe = describe,
                .source = p.left_index,
                .weights = p.right_index,
                .weights_description = Unbroadcast(p.right),
                .epilogue = p.epilogue,
                .addend_description = has_addend ? Unbroadcast(p.addend) : Description()},
               candidates);
}

}  // namespace quern::onednn
