#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/ir/problem.h"
#include "graph/ir/side.h"
#include "graph/scheduling/shape_rules.h"

namespace quern {

// A stage as a list of kernel calls on buffers, in which views have become layouts. It holds no
// extents, strides or offsets, only their numbers: a Shapes gives those of one signature.
struct Schedule {
  struct Buffer {
    enum class Kind {
      kInput,
      kOutput,
      kConstant,
      // The data is worked out for each signature, and is that of `fact`.
      kKnown,
      kArena,
    };

    // 0 for an output whose size depends on data. Its kernel asks for the memory.
    int64_t Bytes(const Shapes& shapes) const {
      return std::max<int64_t>(ElementCount(shapes[layout].shape()), 0) * element_bytes;
    }

    // A sequence's cache stays on the accelerator from run to run.
    bool is_resident() const {
      return side == Side::kAccelerator && (kind == Kind::kInput || kind == Kind::kOutput);
    }

    Kind kind;
    // These are of the tensor that fills it.
    std::string name;
    FactId fact;
    LayoutId layout;
    int64_t element_bytes;
    // For kInput and kOutput, the position among the graph's.
    size_t position = 0;
    std::optional<Tensor> constant;
    Side side = Side::kHost;
    // For an output that appends to a growing input: the axis, which lies outermost in its memory.
    std::optional<int64_t> growth_axis;
    // Set to that input's position if it lies in the same order. The output's memory must then
    // begin with the input's bytes when the run starts, and no step copies them.
    std::optional<size_t> extended_input;
  };

  // A problem as every signature has it. Networks repeat their layers, so many steps share one.
  struct Form {
    struct Operand {
      DataType data_type;
      LayoutId layout;
      bool constant = false;
      OpenAxes open_axes;
    };
    struct Operation {
      const Operator* op;
      // It gives the attributes. A copy has none.
      std::optional<RuleId> rule;
      std::vector<uint32_t> inputs, outputs;
    };

    Problem ToProblem(const Shapes& shapes) const;
    // If so, the operands' offsets are equal too.
    bool IsSameFor(const Shapes& a, const Shapes& b) const;

    // As in Problem.
    std::vector<Operand> tensors;
    size_t input_count = 0;
    std::vector<Operation> operations;
    Side side = Side::kHost;
    // It copies a whole buffer to the other side, which the accelerator does without a kernel.
    bool is_transfer = false;
    // The accelerator could run it, but getting its tensors there and back would take longer.
    bool is_cheaper_on_host = false;
  };

  struct Step {
    // That of its first node.
    std::string name;
    size_t form;
    // For each of the form's inputs and outputs, the buffer that its layout is within.
    std::vector<size_t> buffers;
    // For a transfer, why the tensor crosses.
    std::string reason;
  };

  // Where a tensor of the graph is first to be found.
  struct Placement {
    std::string name;
    DataType data_type;
    size_t buffer;
    LayoutId layout;
  };

  const Form& FormOf(const Step& step) const { return forms[step.form]; }
  std::span<const size_t> OutputsOf(const Step& step) const {
    return std::span(step.buffers).subspan(FormOf(step).input_count);
  }
  // Where an input or an output begins within its buffer.
  int64_t OffsetBytes(const Step& step, size_t operand, const Shapes& shapes) const {
    return shapes[FormOf(step).tensors[operand].layout].offset() *
           buffers[step.buffers[operand]].element_bytes;
  }

  std::vector<Buffer> buffers;
  std::vector<Form> forms;
  std::vector<Step> steps;
  // The buffer of each of the graph's outputs.
  std::vector<size_t> outputs;
  // For reports. A tensor inside a fused kernel has none.
  std::vector<Placement> placements;
};

}  // namespace quern
