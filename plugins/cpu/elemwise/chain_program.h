#pragma once

#include <optional>
#include <span>
#include <vector>

#include "plugins/cpu/elemwise/quantize.h"
#include "plugins/cpu/elemwise/rows.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {

// Element-wise operations, selections and conversions as one pass, in any mixture of types. It
// takes them all through a small block at a time, so that what passes between them stays in the
// first-level cache.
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
  class Compiler;
  class QuantizationFuser;

  // Where a link finds a value: in an operand, in another link's result, or in a number of its own.
  struct Source {
    enum class Kind : uint8_t { kOperand, kLink, kParameter };
    Kind kind;
    uint8_t index;
  };
  // What a link does, as far as a quantization could do it too.
  enum class Role : uint8_t { kOther, kFromInt32, kFromBytes, kAdd, kMultiply, kClamp, kQuantize };
  struct Link {
    ElemwiseFunction function;
    std::array<Source, 4> inputs;
    size_t input_count;
    std::array<double, 2> parameters;
    // The parameters again, in the type of its result.
    std::array<uint64_t, 2> typed_parameters;
    int64_t element_bytes, scratch_offset;
    Role role = Role::kOther;
    // Only the members that belong to its role are set.
    Requantization requantization;
  };

  void FuseQuantizations();

  std::vector<uint32_t> operands_;
  std::vector<Link> links_;
};

}  // namespace quern::cpu
