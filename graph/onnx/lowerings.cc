#include "graph/onnx/lowerings.h"

#include <algorithm>
#include <numeric>

namespace quern::onnx_import {

const Lowering* FindLowering(std::string_view op_type) {
  static const LoweringTable table = [] {
    LoweringTable all;
    AddArithmeticLowerings(all);
    AddImageLowerings(all);
    AddShapeLowerings(all);
    return all;
  }();
  const auto found = table.find(op_type);
  return found == table.end() ? nullptr : &found->second;
}

Dims Range(int64_t begin, int64_t end) {
  Dims range(std::max<int64_t>(end - begin, 0));
  std::iota(range.begin(), range.end(), begin);
  return range;
}

}  // namespace quern::onnx_import
