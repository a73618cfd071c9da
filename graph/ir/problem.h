#pragma once

#include <string>
#include <vector>

#include "graph/ir/operator.h"

namespace quern {

// What one kernel must compute: operators over numbered tensors, without names or data.
struct Problem {
  static constexpr int64_t kFullAlignment = 16;

  struct Operand {
    DataType data_type;
    // The offset is 0.
    Layout layout;
    bool constant = false;
    // In bytes. Only an accelerator's kernels are told it.
    int64_t alignment = kFullAlignment;
  };
  struct Operation {
    const Operator* op;
    Attributes attributes;
    std::vector<uint32_t> inputs;
    uint32_t output;
  };

  // The inputs, then the one output, then the tensors passed between the operations.
  std::vector<Operand> tensors;
  size_t input_count = 0;
  std::vector<Operation> operations;

  const Operand& output() const { return tensors[input_count]; }
  double Flops() const;
  // Readable, and equal only for equal problems.
  std::string ToString() const;
};

}  // namespace quern
