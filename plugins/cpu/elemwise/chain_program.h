#pragma once

#include <optional>
#include <span>
#include <vector>

#include "plugins/cpu/elemwise/rows.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {

// Element-wise operations and conversions as one pass. It takes them all through a small block at a
// time, so that what passes between them stays in the first-level cache.
class ChainProgram {
 public:
  static constexpr size_t kMaxOperands = sdk::StridedLoop::kMaxOperands;
  using Operands = std::array<Rows, kMaxOperands>;

  // Empty unless each has a vector form. They need not be the whole problem.
  static std::optional<ChainProgram> Compile(const sdk::Problem& problem,
                                             std::span<const sdk::Operation> operations);

  // The problem's tensors that it writes, which is the first, and reads.
  const std::vector<uint32_t>& operands() const { return operands_; }

  // The result may lie where any other operand does.
  void Run(const Operands& operands, int64_t rows, int64_t count) const;

 private:
  struct Link {
    ElemwiseFunction function;
    std::array<float, 2> parameters;
    // From kMaxOperands on, these stand for the outputs of the links.
    std::vector<size_t> inputs;
    int64_t output_element_bytes;
  };

  static std::optional<Link> Translate(const sdk::Problem& problem,
                                       const sdk::Operation& operation);

  std::vector<uint32_t> operands_;
  std::vector<Link> links_;
};

}  // namespace quern::cpu
