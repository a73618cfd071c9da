#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "test/emulated_gpu/controls.h"
#include "test/emulated_gpu/cudnn_descriptor.h"
#include "test/emulated_gpu/floats.h"

namespace quern::emulation {
namespace {

using Index = std::array<int64_t, 4>;
using Tensors = std::map<int64_t, void*>;

// A copy in [N, H, W, C] order. Sums of int8 need doubles.
template <typename T>
struct Values {
  explicit Values(const CudnnDescriptor& tensor) {
    std::ranges::copy(tensor.All<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS), shape.begin());
    values.resize(shape[0] * shape[1] * shape[2] * shape[3]);
  }

  T* Pixel(int64_t n, int64_t y, int64_t x) {
    return &values[((n * shape[2] + y) * shape[3] + x) * shape[1]];
  }

  // Calls body(value, element's offset in `tensor`), which broadcasts.
  template <typename Body>
  void ForEach(const CudnnDescriptor& tensor, Body body) {
    std::vector<int64_t> strides = tensor.All<int64_t>(CUDNN_ATTR_TENSOR_STRIDES);
    for (size_t axis = 0; axis < 4; ++axis) {
      if (tensor.All<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS)[axis] == 1) strides[axis] = 0;
    }
    for (int64_t i = 0; i < std::ssize(values) / shape[1]; ++i) {
      const int64_t x = i % shape[3], y = i / shape[3] % shape[2], n = i / shape[3] / shape[2];
      for (int64_t c = 0; c < shape[1]; ++c)
        body(values[i * shape[1] + c],
             n * strides[0] + c * strides[1] + y * strides[2] + x * strides[3]);
    }
  }

  Index shape{};
  std::vector<T> values;
};

bool IsHalf(const CudnnDescriptor& tensor) {
  return tensor.One<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_HALF;
}

void* Address(const CudnnDescriptor& tensor, const Tensors& tensors) {
  void* address = tensors.at(tensor.One<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID));
  Require(
      reinterpret_cast<intptr_t>(address) % tensor.One<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) ==
          0,
      "a tensor is less aligned than cuDNN was told");
  return address;
}

template <typename T>
void AddTensor(const CudnnDescriptor& tensor, const Tensors& tensors, bool tf32, Values<T>& to) {
  to.ForEach(tensor,
             [base = Address(tensor, tensors), half = IsHalf(tensor), tf32](T& value, int64_t at) {
               if constexpr (std::is_same_v<T, double>) {
                 value += static_cast<const int8_t*>(base)[at];
               } else {
                 value += ReadFloat(base, at, half, tf32);
               }
             });
}

// The window slides over `wide` at each pixel of `narrow`.
template <typename T>
void Convolve(const CudnnDescriptor& window, Values<T>& filter, Values<T>& wide, Values<T>& narrow,
              bool transposed) {
  const auto strides = window.All<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
  const auto dilations = window.All<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS);
  const auto pads = window.All<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
  const auto [filters, depth, rows, columns] = filter.shape;
  const int64_t per_group = filters / (wide.shape[1] / depth), height = narrow.shape[2],
                width = narrow.shape[3];
  for (int64_t i = 0; i < narrow.shape[0] * height * width * rows * columns; ++i) {
    const int64_t kx = i % columns, ky = i / columns % rows, pixel = i / columns / rows;
    const int64_t x = pixel % width, y = pixel / width % height, n = pixel / width / height;
    const int64_t wide_y = y * strides[0] - pads[0] + ky * dilations[0];
    const int64_t wide_x = x * strides[1] - pads[1] + kx * dilations[1];
    if (wide_y < 0 || wide_y >= wide.shape[2] || wide_x < 0 || wide_x >= wide.shape[3]) continue;
    for (int64_t k = 0; k < filters; ++k) {
      T* channels = wide.Pixel(n, wide_y, wide_x) + k / per_group * depth;
      const T* weights = filter.Pixel(k, ky, kx);
      T& own = narrow.Pixel(n, y, x)[k];
      if (!transposed) own = std::transform_reduce(weights, weights + depth, channels, own);
      for (int64_t c = 0; transposed && c < depth; ++c) channels[c] += weights[c] * own;
    }
  }
}

template <typename T>
void EvaluateIn(const CudnnDescriptor& graph, const Tensors& tensors, CudnnHabits habits) {
  const std::vector<CudnnDescriptor>& operations = graph.links.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  const bool transposed =
      operations[0].type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
  const auto part = [&](cudnnBackendAttributeName_t forward, cudnnBackendAttributeName_t backward) {
    return &operations[0].Linked(transposed ? backward : forward);
  };
  const auto load = [&](const CudnnDescriptor* tensor) {
    Values<T> values(*tensor);
    AddTensor(*tensor, tensors, habits.tf32, values);
    return values;
  };
  Values<T> input = load(part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY));
  Values<T> filter = load(part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W));
  const CudnnDescriptor* last = part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX);
  Values<T> result(*last);
  Convolve(*part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                 CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC),
           filter, transposed ? result : input, transposed ? input : result, transposed);

  for (size_t i = 1; i < operations.size(); ++i) {
    Require(operations[i].Linked(CUDNN_ATTR_OPERATION_POINTWISE_XDESC).values == last->values,
            "an operation does not read the one before it");
    last = &operations[i].Linked(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    const CudnnDescriptor& function =
        operations[i].Linked(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    if (function.One<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE) == CUDNN_POINTWISE_ADD) {
      AddTensor(operations[i].Linked(CUDNN_ATTR_OPERATION_POINTWISE_BDESC), tensors, false, result);
      continue;
    }
    if (function.One<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE) == CUDNN_POINTWISE_IDENTITY)
      continue;
    for (T& value : result.values)
      value = value < 0 || (habits.loses_nan && std::isnan(value)) ? 0 : value;
  }
  result.ForEach(*last,
                 [base = Address(*last, tensors), half = IsHalf(*last)](T value, int64_t at) {
                   if constexpr (std::is_same_v<T, double>) {
                     static_cast<int32_t*>(base)[at] = static_cast<int32_t>(value);
                   } else {
                     WriteFloat(base, at, half, value);
                   }
                 });
}

}  // namespace

void EvaluateCudnnGraph(const CudnnDescriptor& graph, const Tensors& tensors, CudnnHabits habits) {
  const CudnnDescriptor& first = graph.Linked(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  const bool is_integer =
      first.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR &&
      first.Linked(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X)
              .One<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_INT8;
  (is_integer ? EvaluateIn<double> : EvaluateIn<float>)(graph, tensors, habits);
}

}  // namespace quern::emulation
