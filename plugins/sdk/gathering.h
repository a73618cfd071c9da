#pragma once

#include <optional>

#include "plugins/sdk/strided_loop.h"

namespace quern::sdk {

// A Gather or a GatherElements. They differ only in how their operands follow the output.
struct Gathering {
  static std::optional<Gathering> Parse(const Problem& problem) {
    const bool by_elements = problem.Single("GatherElements", {"axis"}) != nullptr;
    if (!by_elements && problem.Single("Gather", {"axis"}) == nullptr) return {};
    const int64_t axis = problem.operations[0].Int("axis");
    const Tensor &data = problem.tensors[0], &indices = problem.tensors[1];
    Dims strides[] = {problem.output().strides, data.strides, Dims(problem.output().rank(), 0)};
    strides[1].insert(strides[1].erase(strides[1].begin() + axis), by_elements ? 1 : indices.rank(),
                      0);
    std::ranges::copy(indices.strides, strides[2].begin() + (by_elements ? 0 : axis));
    return Gathering{{problem.output().shape, strides},
                     data.shape[axis],
                     data.strides[axis],
                     ElementBytes(data.data_type),
                     indices.data_type == QUERN_INT64};
  }

  // Over the output, the data without its gathered axis, and the indices.
  StridedLoop elements;
  // Of the gathered axis.
  int64_t extent, stride;
  int64_t element_bytes;
  bool has_wide_indices;
};

}  // namespace quern::sdk
