#pragma once

#include <bitset>
#include <span>
#include <string>
#include <vector>

#include "graph/ir/operator.h"

namespace quern {

// The axes of a tensor whose extents requests decide.
using OpenAxes = std::bitset<kMaxRank>;

// What one kernel must compute: operators over numbered tensors, without names or data.
struct Problem {
  static constexpr int64_t kFullAlignment = 16;
  // Its inputs and outputs together.
  static constexpr size_t kMaxOperands = 64;

  struct Operand {
    DataType data_type;
    // The offset is 0.
    Layout layout;
    bool constant = false;
    // In bytes. Only an accelerator's kernels are told it.
    int64_t alignment = kFullAlignment;
    OpenAxes open_axes;

    int64_t bytes() const { return ElementCount(layout.shape()) * ElementBytes(data_type); }
  };
  struct Operation {
    const Operator* op;
    Attributes attributes;
    std::vector<uint32_t> inputs, outputs;
  };

  // The inputs, then the outputs, then the tensors passed between the operations.
  std::vector<Operand> tensors;
  size_t input_count = 0;
  std::vector<Operation> operations;

  // They are those of the last operation.
  size_t output_count() const { return operations.back().outputs.size(); }
  std::span<const Operand> outputs() const {
    return std::span(tensors).subspan(input_count, output_count());
  }
  // The first.
  const Operand& output() const { return tensors[input_count]; }
  double Flops() const;

  // Readable, and equal only for equal problems.
  std::string ToString() const;
  // The same for its size class, in which an open extent is 0, 1, 2, 3..4, 5..8 and so on, and of
  // the strides only the order counts. Problems of one class share their algorithm.
  std::string ClassToString() const;
  // These two are equal when those are, and far quicker to make.
  std::string Key() const;
  std::string ClassKey() const;
};

}  // namespace quern
