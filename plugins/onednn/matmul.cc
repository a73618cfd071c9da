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

// With one piece each, all workers wait for any that loses its core to a request's arrival. Where
// the time goes into reading the weights once, more pieces are as fast.
int64_t MinPieces(const sdk::MatMul& p) {
  return p.batch * p.rows <= 16 && p.depth * p.columns >= (1 << 21) ? 16 : 1;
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
  AddCandidate(
      problem,
      {.name = "matmul",
       .category = QUERN_CATEGORY_MATMUL,
       .objection = dense ? "" : "needs dense, row-major matrices",
       .describe = describe,
       .source = p.left_index,
       .weights = p.right_index,
       .weights_description = Unbroadcast(p.right),
       .epilogue = p.epilogue,
       .addend_description = has_addend ? Unbroadcast(p.addend) : Description(),
       .min_pieces = MinPieces(p),
       .products = static_cast<double>(problem.output().elements()) * static_cast<double>(p.depth)},
      candidates);
}

}  // namespace quern::onednn
