// Operators that are each one of the IR's, and belong to no family.
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

ValueId CastBits(OnnxNode& node) {
  if (!node.HasAttribute("to")) return node.Fail(InvalidArgument("attribute 'to' is missing"));
  const Expression x = node.Input(0);
  const DataType type = node.TypeAttribute("to", DataType::kFloat32);
  // Kernels count on a bool being 0 or 1.
  if (type == DataType::kBool && ElementBytes(x.data_type()) == 1) return x.To(type);
  return x.Emit("BitCast", {}, {{"to", type.ToString()}});
}

}  // namespace

void AddOneToOne(LoweringTable& table) {
  table["BitCast"] = CastBits;
  table["Det"] = [](OnnxNode& node) { return node.Emit("Determinant", node.Inputs()); };
}

}  // namespace quern::onnx_import
