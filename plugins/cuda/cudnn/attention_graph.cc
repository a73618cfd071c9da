#include "plugins/cuda/cudnn/attention_graph.h"

#include "plugins/cuda/attention/attention.h"

namespace quern::cuda {

std::optional<AttentionGraph> AttentionGraph::Of(const sdk::Attention& a) {
  std::vector<sdk::StridedLoop::Axis> axes = Heads::Of(a).axes();
  if (a.mask_index >= 0 || axes.size() > 2 || a.positions == 0 || a.depth == 0) return {};
  axes.resize(2);
  const QuernDataType type = a.output.tensor.data_type;
  const int64_t lanes = 16 / sdk::ElementBytes(type);
  bool fits = true;
  const auto describe = [&](Heads::Operand operand, const sdk::Matrices& matrices, int64_t rows,
                            int64_t columns) {
    const bool is_keys = operand == Heads::kKeys;
    Tensor tensor{{axes[1].extent, axes[0].extent, rows, columns},
                  {axes[1].strides[operand], axes[0].strides[operand],
                   is_keys ? matrices.column_stride : matrices.row_stride,
                   is_keys ? matrices.row_stride : matrices.column_stride}};
    // All the heads may share their keys and values.
    if (tensor.strides[1] == 0 && (is_keys || operand == Heads::kValues)) tensor.shape[1] = 1;
    fits =
        fits && tensor.strides[3] == 1 && columns % lanes == 0 && matrices.tensor.alignment >= 16;
    for (size_t axis = 3; axis-- > 0;) {
      if (tensor.shape[axis] == 1)
        tensor.strides[axis] = tensor.shape[axis + 1] * tensor.strides[axis + 1];
      fits = fits && tensor.strides[axis] > 0 && tensor.strides[axis] % lanes == 0;
    }
    return tensor;
  };
  const AttentionGraph graph{type, describe(Heads::kQueries, a.queries, a.rows, a.depth),
                             describe(Heads::kKeys, a.keys, a.positions, a.depth),
                             describe(Heads::kValues, a.values, a.positions, a.width),
                             describe(Heads::kOutput, a.output, a.rows, a.width)};
  return fits ? std::optional(graph) : std::nullopt;
}

std::vector<Descriptor> AttentionGraph::Operations() const {
  const auto tensor = [&](Id id, const Tensor& own) {
    return DescribeTensor(id, type == QUERN_FLOAT16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT, own.shape,
                          own.strides)
        .Finalize();
  };
  constexpr int64_t kOnes[] = {1, 1, 1, 1};
  const Descriptor scale = DescribeTensor(kScale, CUDNN_DATA_FLOAT, kOnes, kOnes)
                               .Set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, true)
                               .Finalize();
  return {Descriptor(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)
              .Link(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, {tensor(kQueries, queries)})
              .Link(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, {tensor(kKeys, keys)})
              .Link(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, {tensor(kValues, values)})
              .Link(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, {tensor(kOutput, output)})
              .Link(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, {scale})
              .Finalize()};
}

}  // namespace quern::cuda
