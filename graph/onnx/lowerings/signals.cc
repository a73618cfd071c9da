// Fourier transforms, and the filters that take a spectrum to the mel scale.
#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

ValueId Dft(OnnxNode& node) {
  const Expression x = node.Input(0);
  const int64_t inverse = node.Int("inverse", 0), onesided = node.Int("onesided", 0);
  const Expression axis = node.HasInput(2)    ? node.Input(2).AsCount()
                          : node.opset() < 20 ? node.List({node.Int("axis", 1)})
                                              : node.List({-2});
  const Expression extent = x.Shape().Gather(axis);
  const Expression length = node.HasInput(1)                ? node.Input(1).AsCount()
                            : inverse != 0 && onesided != 0 ? extent * 2 - 2
                                                            : extent;
  return Widened(x)
      .Emit("Fourier", {axis, length}, {{"inverse", Dims{inverse}}, {"onesided", Dims{onesided}}})
      .To(x.data_type());
}

ValueId Stft(OnnxNode& node) {
  const Expression given = node.Input(0);
  // PyTorch's exporter leaves out the last axis of a real signal, and ONNX Runtime accepts that.
  const Expression x = Widened(given.rank() == 2 ? given.Unsqueeze({2}) : given);
  const Expression length = node.HasInput(3)   ? node.Input(3).AsCount()
                            : node.HasInput(2) ? node.Input(2).Extent(0)
                                               : x.Extent(1);
  const Expression window =
      node.HasInput(2) ? Widened(node.Input(2)).Reshape({length}) : x.Scalar(1).Broadcast(length);
  return x
      .Emit("ShortTimeFourier", {window, node.Input(1).AsCount()},
            {{"onesided", Dims{node.Int("onesided", 1)}}})
      .To(given.data_type());
}

// The corners of each triangle are whole bins, as in ONNX's own evaluator.
ValueId MelWeightMatrix(OnnxNode& node) {
  const auto real = [&](size_t input) {
    return node.Input(input).AsScalar().To(DataType::kFloat64);
  };
  // The factor of the mel scale cancels on the way back to hertz.
  const auto pitch = [&](size_t input) { return (real(input) / 700 + 1).Apply("LOG"); };
  const Expression bands = node.Input(0).AsCount(), lowest = pitch(3);
  const Expression pitches =
      (bands + 2).Iota().To(DataType::kFloat64) * ((pitch(4) - lowest) / (real(0) + 2)) + lowest;
  const DataType type = node.TypeAttribute("output_datatype", DataType::kFloat32),
                 working = type == DataType::kFloat64 ? type : DataType::kFloat32;
  const Expression corners =
      ((pitches.Apply("EXP") - 1) * 700 * (real(1) + 1) / real(2)).Apply("FLOOR").To(working);
  const auto corner = [&](int64_t which) {
    return corners.Slice(0, node.List({which}), bands + which);
  };
  const Expression left = corner(0), peak = corner(1), right = corner(2);
  const Expression bin = (node.Input(1).AsCount() / 2 + 1).Iota().To(working).Unsqueeze({1});
  const Expression slope =
      Less(bin, peak).Select((bin - left) / (peak - left), (right - bin) / (right - peak));
  return Equal(bin, peak).Select(bin.Scalar(1), Max(slope, 0)).To(type);
}

}  // namespace

void AddSignals(LoweringTable& table) {
  table["DFT"] = Dft;
  table["MelWeightMatrix"] = MelWeightMatrix;
  table["STFT"] = Stft;
}

}  // namespace quern::onnx_import
