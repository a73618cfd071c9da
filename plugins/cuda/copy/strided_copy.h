#pragma once

#include "plugins/cuda/algorithms.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cuda {

// Copies between two layouts of one shape. Other algorithms use it to stage their operands.
class StridedCopy {
 public:
  // Both pointers will have this alignment.
  StridedCopy(const Dims& shape, const Dims& from_strides, const Dims& to_strides,
              int64_t element_bytes, int64_t alignment);

  void operator()(const Call& call, const void* from, void* to) const;

 private:
  template <typename Word>
  void LaunchWith(const Call& call, const void* from, void* to) const;

  // Over the target and the source.
  sdk::StridedLoop loop_;
  int64_t element_bytes_;
  // The elements that one thread moves.
  int lanes_ = 1;
};

}  // namespace quern::cuda
