// A product with weights is a 1x1 convolution over its rows, so cuDNN can compete for it.
#include "plugins/cuda/cudnn/cudnn.h"
#include "plugins/sdk/stacks.h"

namespace quern::cuda {

void CudnnMatMul(Cudnn& cudnn, std::string_view wanted, const Problem& problem,
                 Candidates& candidates) {
  const std::optional<sdk::MatMul> m = sdk::MatMul::Parse(problem);
  if (!m || !problem.tensors[m->right_index].constant || !m->right.IsOneMatrix()) return;
  const sdk::StridedLoop stacks = sdk::Stacks::Of(*m);
  if (stacks.axes().size() > 1) return;
  Problem layer = problem;
  layer.operations[0] = PlainConvolution({1, 1}, {1, 1}, problem.operations[0]);
  const auto as_image = [&](int64_t index, int64_t channels, const sdk::Matrices& own,
                            sdk::Stacks::Operand operand) {
    layer.tensors[index].shape = {m->batch, channels, 1, m->rows};
    layer.tensors[index].strides = {stacks.row().strides[operand], own.column_stride, 0,
                                    own.row_stride};
  };
  as_image(m->left_index, m->depth, m->left, sdk::Stacks::kLeft);
  for (int64_t i = m->output_index; i < std::ssize(layer.tensors); ++i)
    as_image(i, m->columns, m->output, sdk::Stacks::kOutput);
  if (m->epilogue.addend >= 0)
    as_image(m->epilogue.addend, m->columns, m->addend, sdk::Stacks::kAddend);
  const auto as_list = [&](int64_t index, Dims shape, Dims strides) {
    std::tie(layer.tensors[index].shape, layer.tensors[index].strides) =
        std::tuple(std::move(shape), std::move(strides));
  };
  as_list(m->right_index, {m->columns, m->depth, 1, 1},
          {m->right.column_stride, m->right.row_stride, 0, 0});
  if (m->epilogue.bias >= 0)
    as_list(m->epilogue.bias, {m->columns, 1, 1}, {m->columns > 1 ? 1 : 0, 0, 0});
  const size_t first = candidates.size();
  CudnnConvolution(cudnn, wanted, layer, candidates);
  // Until they are timed, the library that is made for products goes first.
  for (Candidate& candidate : std::span(candidates).subspan(first))
    candidate.estimated_seconds *= 1.5;
}

}  // namespace quern::cuda
