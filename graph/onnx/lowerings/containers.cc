// Sequences and optionals, which the IR has as ONNX does.
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {

void AddContainers(LoweringTable& table) {
  for (const char* name : {"ConcatFromSequence", "OptionalGetElement", "OptionalHasElement",
                           "SequenceAt", "SequenceConstruct", "SequenceErase", "SequenceInsert",
                           "SequenceLength", "SplitToSequence"}) {
    table[name] = [name](OnnxNode& node) {
      return node.Emit(name, node.Inputs(), node.TakeAttributes());
    };
  }
  // An empty container takes its type from what is put into it, or from the other branch.
  table["Optional"] = [](OnnxNode& node) { return node.Emit("Optional", node.Inputs()); };
  table["SequenceEmpty"] = [](OnnxNode& node) {
    node.Ignore("dtype");
    return node.Emit("SequenceConstruct", {});
  };
}

}  // namespace quern::onnx_import
