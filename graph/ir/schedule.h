#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/ir/problem.h"

namespace quern {

// The host's memory and processor, or those of an accelerator.
enum class Side { kHost, kAccelerator };

template <typename T>
struct PerSide {
  T& operator[](Side side) { return side == Side::kHost ? host : accelerator; }
  const T& operator[](Side side) const { return side == Side::kHost ? host : accelerator; }

  T host{}, accelerator{};
};

// A static graph as a list of kernel calls on buffers. Views have become layouts.
struct Schedule {
  // Of one step.
  static constexpr size_t kMaxOperands = 64;

  struct Buffer {
    enum class Kind { kInput, kOutput, kConstant, kArena };
    Kind kind;
    // That of the tensor that fills it.
    std::string name;
    int64_t bytes = 0;
    // For kInput and kOutput, the position among the graph's.
    size_t position = 0;
    std::optional<Tensor> constant;
    Side side = Side::kHost;
  };
  struct Operand {
    size_t buffer;
    int64_t offset_bytes;

    bool operator==(const Operand&) const = default;
  };
  struct Step {
    // That of its first node.
    std::string name;
    Problem problem;
    // The problem's inputs and then its output.
    std::vector<Operand> operands;
    Side side = Side::kHost;
    // It copies a whole buffer to the other side, which the accelerator does without a kernel.
    bool is_transfer = false;
  };

  // Where a tensor of the graph is first to be found.
  struct Placement {
    std::string name;
    DataType data_type;
    size_t buffer;
    Layout layout;
  };

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  // One whose size depends on data has an open extent, and its kernel asks for the memory.
  std::vector<TensorType> outputs;
  // For reports. A tensor inside a fused kernel has none.
  std::vector<Placement> placements;
};

}  // namespace quern
