#include <algorithm>
#include <cmath>
#include <numeric>

#include "test/emulated_gpu/cudnn_descriptor.h"
#include "test/emulated_gpu/floats.h"

namespace quern::emulation {
namespace {

// As [batch, heads, rows, columns]. One head stands for all.
struct HeadTensor {
  HeadTensor(const CudnnDescriptor& tensor, const std::map<int64_t, void*>& tensors)
      : base(tensors.at(tensor.One<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID))),
        is_half(tensor.One<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_HALF),
        shape(tensor.All<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(tensor.All<int64_t>(CUDNN_ATTR_TENSOR_STRIDES)) {}

  // Of the element with this row-major index in its matrix.
  int64_t Offset(int64_t sample, int64_t head, int64_t i) const {
    return sample * strides[0] + head % shape[1] * strides[1] + i / shape[3] * strides[2] +
           i % shape[3] * strides[3];
  }
  std::vector<float> Read(int64_t sample, int64_t head) const {
    std::vector<float> values(shape[2] * shape[3]);
    for (int64_t i = 0; float& value : values)
      value = ReadFloat(base, Offset(sample, head, i++), is_half);
    return values;
  }

  void* base;
  bool is_half;
  std::vector<int64_t> shape, strides;
};

}  // namespace

void EvaluateCudnnAttention(const CudnnDescriptor& operation,
                            const std::map<int64_t, void*>& tensors, float scale) {
  const HeadTensor queries(operation.Linked(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC), tensors),
      keys(operation.Linked(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC), tensors),
      values(operation.Linked(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC), tensors),
      output(operation.Linked(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC), tensors);
  const int64_t depth = queries.shape[3], positions = keys.shape[2], width = values.shape[3];
  for (int64_t matrix = 0; matrix < output.shape[0] * output.shape[1]; ++matrix) {
    const int64_t sample = matrix / output.shape[1], head = matrix % output.shape[1];
    const std::vector<float> q = queries.Read(sample, head), k = keys.Read(sample, head),
                             v = values.Read(sample, head);
    for (int64_t row = 0; row < output.shape[2]; ++row) {
      std::vector<float> scores(positions), blend(width);
      const float* query = &q[row * depth];
      for (int64_t i = 0; i < positions; ++i)
        scores[i] = scale * std::transform_reduce(query, query + depth, &k[i * depth], 0.0F);
      float total = 0;
      for (const float most = std::ranges::max(scores); float& score : scores)
        total += score = std::exp(score - most);
      for (int64_t i = 0; i < positions; ++i) {
        for (int64_t j = 0; j < width; ++j) blend[j] += scores[i] * v[i * width + j];
      }
      for (int64_t j = 0; j < width; ++j)
        WriteFloat(output.base, output.Offset(sample, head, row * width + j), output.is_half,
                   blend[j] / total);
    }
  }
}

}  // namespace quern::emulation
