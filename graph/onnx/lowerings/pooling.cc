#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/lowerings/quantized.h"
#include "graph/onnx/lowerings/unpooling.h"
#include "graph/onnx/lowerings/windows.h"

namespace quern::onnx_import {
namespace {

// Each mode separates: pooling the planes and then the depth is the same as pooling at once. Where
// channels lie last, as after a convolution, none of these views needs a copy.
Expression PoolVolume(Expression x, const Attributes& attributes) {
  const SplitWindow window(x.emitter(), attributes);
  const Expression planes = x.MoveAxis(1, 4)
                                .Reshape({x.Extent(0) * x.Extent(2), x.Extents({3, 4, 1})})
                                .MoveAxis(3, 1)
                                .Emit("Pooling", {}, window.plane)
                                .MoveAxis(1, 3);
  const Expression pooled = planes.Reshape({x.Extents({0, 2}), planes.Size(1, 4)})
                                .Transpose({0, 2, 1})
                                .Emit("Pooling", {}, window.depth)
                                .Transpose({0, 2, 1});
  return pooled.Reshape({pooled.Extents({0, 1}), planes.Extents({1, 2, 3})}).MoveAxis(4, 1);
}

Expression Pool(OnnxNode& node, Expression x, const std::string& mode, const Dims& window) {
  Attributes attributes = Window(node);
  attributes["mode"] = mode;
  attributes["window"] = window;
  attributes["ceil_mode"] = Dims{node.Int("ceil_mode", 0)};
  return x.rank() == 5 ? PoolVolume(x, attributes) : x.Emit("Pooling", {}, std::move(attributes));
}

ValueId MaxPool(OnnxNode& node) {
  if (node.output_count() > 1) node.AddOutput(MaxPoolIndices(node));
  node.Ignore("storage_order");  // It concerns only the indices.
  const Expression x = node.Input(0);
  const Expression real = ElementBytes(x.data_type()) == 1 ? x.To(DataType::kFloat32) : x;
  return Pool(node, real, "MAX", node.Ints("kernel_shape")).To(x.data_type());
}

Expression AveragePool(OnnxNode& node, Expression x) {
  return Pool(node, x, node.Flag("count_include_pad") ? "AVERAGE_WITH_PADDING" : "AVERAGE",
              node.Ints("kernel_shape"));
}

Expression GlobalPool(Expression x, const std::string& mode) {
  return x.Reduce(mode, Range(2, x.rank()));
}

template <typename Sum>
ValueId Norm(OnnxNode& node, Sum sum) {
  const auto order = static_cast<double>(node.Int("p", 2));
  if (order < 1) return node.Fail(InvalidArgument("expected a positive p, got ", order));
  return Power(sum(Power(Widened(node.Input(0)).Apply("ABS"), order)), 1 / order)
      .To(node.Input(0).data_type());
}

ValueId LpPool(OnnxNode& node) {
  if (node.Flag("ceil_mode")) return node.Fail(Unimplemented("ceil_mode is not supported"));
  const Dims window = node.Ints("kernel_shape");
  double size = 1;
  for (int64_t extent : window) size *= static_cast<double>(extent);
  return Norm(node,
              [&](Expression x) { return Pool(node, x, "AVERAGE_WITH_PADDING", window) * size; });
}

Lowering QuantizedPool(Expression (*pool)(OnnxNode&, Expression)) {
  return [pool](OnnxNode& node) {
    if (node.Flag("channels_last"))
      return node.Refuse(Unimplemented("channels_last is not supported"));
    return OnRealValues(node, pool);
  };
}

}  // namespace

void AddPooling(LoweringTable& table) {
  table["AveragePool"] = [](OnnxNode& node) { return AveragePool(node, node.Input(0)); };
  table["GlobalAveragePool"] = [](OnnxNode& node) { return GlobalPool(node.Input(0), "MEAN"); };
  table["GlobalLpPool"] = [](OnnxNode& node) {
    return Norm(node, [](Expression x) { return GlobalPool(x, "SUM"); });
  };
  table["GlobalMaxPool"] = [](OnnxNode& node) { return GlobalPool(node.Input(0), "MAX"); };
  table["LpPool"] = LpPool;
  table["MaxPool"] = MaxPool;
  table["com.microsoft.QLinearAveragePool"] = QuantizedPool(AveragePool);
  table["com.microsoft.QLinearGlobalAveragePool"] =
      QuantizedPool([](OnnxNode&, Expression x) { return GlobalPool(x, "MEAN"); });
}

}  // namespace quern::onnx_import
