// Convolutions of floats and of quantized integers.
#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/lowerings/quantized.h"
#include "graph/onnx/lowerings/windows.h"

namespace quern::onnx_import {
namespace {

class Convolution {
 public:
  Convolution(OnnxNode& node, Expression filter, bool transposed)
      : transposed_(transposed), attributes_(Window(node)) {
    const Dims declared = node.Ints("kernel_shape"), shape = filter.type().shape;
    if (!declared.empty() && shape.size() > 2 &&
        !Compatible(declared, std::span(shape).subspan(2))) {
      node.Fail(InvalidArgument("kernel_shape ", ToString(declared),
                                " contradicts the filter's shape ", ToString(shape)));
    }
    attributes_["groups"] = Dims{node.Int("group", 1)};
    if (!transposed) return;
    attributes_["output_padding"] = node.Ints("output_padding");
    Dims output = node.Ints("output_shape");
    // Some exporters include the batch and the channels.
    if (output.size() > 2 && output.size() == shape.size())
      output.erase(output.begin(), output.begin() + 2);
    attributes_["output_shape"] = output;
  }

  Expression operator()(Expression x, Expression filter, std::optional<ValueId> bias = {}) const {
    std::vector<ValueId> others = {filter};
    if (bias) others.push_back(*bias);
    return x.rank() == 5 && filter.rank() == 5 ? OfVolume(x, filter, others)
                                               : x.Emit(op(), others, attributes_);
  }

  // A list of scales or zero points of the filter has one for each output channel.
  Expression IntegerSums(Quantized x, Quantized filter, std::optional<Expression> bias = {}) const {
    x.zero_point = x.zero_point.AsScalar();
    filter.zero_point = ForChannels(filter.zero_point, x.stored.rank());
    return IntegerProduct({*this, x.stored.ShapeWith(0, x.stored.List({1})), filter.stored.Shape()},
                          x, filter, bias);
  }

  bool grouped() const { return attributes_.Int("groups") != 1; }
  static Expression ForChannels(Expression list, int64_t rank) {
    return list.rank() == 0 ? list : list.Along(1, rank);
  }

 private:
  const char* op() const { return transposed_ ? "ConvolutionBackwardData" : "Convolution"; }

  // For each tap and output position along the depth, 1 + the plane that it reads, or 0 for none.
  // Convolving the planes' numbers with an identity filter gives just that.
  Expression Sources(Expression depth, Expression taps, Attributes window) const {
    window["groups"] = Dims{1};
    const Expression numbers = (depth.Iota() + 1).To(DataType::kFloat64).Along(2, 3);
    const Expression identity =
        Equal(Diagonals(Concatenate({taps, taps})), 0).To(DataType::kFloat64);
    return numbers.Emit(op(), {identity.Unsqueeze({transposed_ ? 0 : 1})}, std::move(window))
        .Squeeze({0})
        .To(DataType::kInt64);
  }

  // The positions along the depth join the batch, and the planes that they read are gathered with
  // their channels last, which is how the convolution wants them.
  Expression OfVolume(Expression x, Expression filter, std::vector<ValueId> others) const {
    constexpr int64_t kMostSeparateTaps = 9;
    const SplitWindow window(x.emitter(), attributes_);
    const Expression sources = Sources(x.Extent(2), filter.Extent(2), window.depth),
                     depth = sources.Extent(1), groups = x.List(attributes_.Ints("groups")),
                     voxels = x.MoveAxis(1, 4);
    const Expression padded =
        Concatenate({x.Scalar(0).Broadcast(voxels.ShapeWith(1, x.List({1}))), voxels}, 1);
    // These taps along the depth become channels.
    const auto convolve = [&](int64_t begin, int64_t end) {
      const Expression planes =
          padded.Reshape({padded.Extents({0, 1, 2, 3}), groups, x.Extent(1) / groups})
              .Gather(sources.Part(0, begin, end), 1)
              .Transpose({0, 2, 3, 4, 5, 1, 6})
              .Reshape({x.Extent(0) * depth, x.Extents({3, 4}), x.Extent(1) * (end - begin)});
      others[0] = WithDepthAsChannels(filter.Part(2, begin, end), groups);
      const Expression sums = planes.MoveAxis(3, 1).Emit(op(), others, window.plane);
      // The bias is added only once.
      others.resize(1);
      return sums;
    };
    const int64_t taps = filter.KnownExtent(2);
    if (taps == kOpen) {
      return {x.emitter(), x.emitter().Fail(InvalidArgument(
                               "expected a filter with fixed extents, got ", filter.type()))};
    }
    // A depthwise layer would stop being one, so its taps are convolved apart and then added.
    const bool apart = !transposed_ && grouped() && filter.KnownExtent(1) == 1 &&
                       IsFloat(x.data_type()) && taps <= kMostSeparateTaps;
    Expression sums = convolve(0, apart ? 1 : taps);
    for (int64_t tap = 1; apart && tap < taps; ++tap) sums = convolve(tap, tap + 1) + sums;
    return sums.Reshape({x.Extent(0), depth, sums.Extents({1, 2, 3})}).MoveAxis(1, 2);
  }

  // Within each group, the channels of one tap stay together.
  Expression WithDepthAsChannels(Expression filter, Expression groups) const {
    if (!transposed_) {
      return filter.MoveAxis(2, 1).Reshape(
          {filter.Extent(0), filter.Size(1, 3), filter.Extents({3, 4})});
    }
    return filter.Reshape({groups, filter.Extent(0) / groups, filter.Extents({1, 2, 3, 4})})
        .MoveAxis(3, 1)
        .Reshape({filter.Extent(0) * filter.Extent(2), filter.Extents({1, 3, 4})});
  }

  bool transposed_;
  Attributes attributes_;
};

Expression Scaled(Expression sums, const Quantized& x, const Quantized& filter) {
  const Expression scales =
      x.scale.AsScalar().To(DataType::kFloat32) * filter.scale.To(DataType::kFloat32);
  return sums.To(DataType::kFloat32) * Convolution::ForChannels(scales, sums.rank());
}

Expression Biased(Expression x, Expression bias) {
  return x + bias.Reshape({x.Extent(1)}).Along(1, x.rank());
}

ValueId Convolve(OnnxNode& node, bool transposed) {
  const Expression x = node.Input(0), filter = node.Input(1);
  const Convolution convolution(node, filter, transposed);
  // A transposed filter's second axis spans only the outputs of one group.
  const std::optional<int64_t> channel_axis = !transposed             ? std::optional(0)
                                              : convolution.grouped() ? std::nullopt
                                                                      : std::optional(1);
  const std::optional<Quantized> stored = Quantized::Behind(node, 0),
                                 weights = Quantized::Behind(node, 1, channel_axis);
  if (!stored || !weights ||
      FitsInt32(filter.Size(0, filter.rank()) / filter.Extent(transposed ? 1 : 0)).KnownValue() !=
          1) {
    return convolution(x, filter,
                       node.HasInput(2) ? std::optional<ValueId>(node.Input(2)) : std::nullopt);
  }
  const Expression result =
      Scaled(convolution.IntegerSums(*stored, *weights), *stored, *weights).To(x.data_type());
  return node.HasInput(2) ? Biased(result, node.Input(2)) : result;
}

ValueId ConvInteger(OnnxNode& node) {
  return Convolution(node, node.Input(1), /*transposed=*/false)
      .IntegerSums(Quantized::FromIntegers(node, 0, 2), Quantized::FromIntegers(node, 1, 3));
}

ValueId QLinearConv(OnnxNode& node) {
  const Quantized x = Quantized::FromInputs(node, 0), filter = Quantized::FromInputs(node, 3);
  const Expression sums =
      Convolution(node, filter.stored, /*transposed=*/false)
          .IntegerSums(x, filter, node.HasInput(8) ? std::optional(node.Input(8)) : std::nullopt);
  return QuantizeOutput(node, Scaled(sums, x, filter), 6, DataType::kUint8);
}

// A depthwise convolution over the input and the positions that came before it.
ValueId CausalConvWithState(OnnxNode& node) {
  const Expression x = node.Input(0), filter = node.Input(1);
  if (x.rank() != 3 || filter.rank() != 3) {
    return node.Fail(InvalidArgument("expected shapes [N, C, L] and [C, 1, K], got ", x.type(),
                                     " and ", filter.type()));
  }
  const bool activates = node.Choice("activation", "none", {"NONE", "SILU", "SWISH"}) != "NONE";
  const Expression length = x.Extent(2), past_shape = x.ShapeWith(2, filter.Extent(2) - 1);
  const Expression past =
      node.HasInput(3) ? node.Input(3).Reshape({past_shape}) : x.Scalar(0).Broadcast(past_shape);
  const Expression all = Concatenate({past, x}, 2);
  node.AddOutput(all.Slice(2, length, all.Extent(2)));
  // With no new position, the filter would not fit.
  if (length.KnownValue() == 0) return x;
  std::vector<ValueId> weights = {filter};
  if (node.HasInput(2)) weights.push_back(node.Input(2));
  const Expression y = all.Emit("Convolution", weights, {{"groups", Dims{filter.KnownExtent(0)}}});
  return Branch(Equal(length, 0), x, activates ? y.Apply("SILU") : y);
}

// Samples the image at each tap's displaced position, and gives those to a 1x1 convolution.
ValueId DeformConv(OnnxNode& node) {
  const Expression x = node.Input(0), filter = node.Input(1), offsets = Widened(node.Input(2));
  if (x.rank() != 4) return node.Fail(Unimplemented("expected a 2-D image, got ", x.type()));
  node.Ignore("kernel_shape");
  const Attributes window = Window(node);
  // An ordinary convolution checks the window, and gives the output's extents.
  const Expression size =
      x.Part(1, 0, 1).Emit("Convolution", {filter.Part(1, 0, 1)}, window).Extents({2, 3});
  const Expression groups = node.List({node.Int("offset_group", 1)}), images = x.Extent(0) * groups,
                   taps = filter.Size(2, 4);
  const Expression pairs = offsets.Reshape({images, filter.Extents({2, 3}), node.List({2}), size});
  const auto coordinates = [&](int64_t axis) {
    const auto setting = [&](std::string_view name, int64_t absent) {
      return std::ssize(window.Ints(name)) > axis ? window.Ints(name)[axis] : absent;
    };
    const Expression regular =
        filter.Extent(2 + axis).Iota().Along(1 + axis, 6) * setting("dilations", 1) +
        size.Part(0, axis, axis + 1).Iota().Along(4 + axis, 6) * setting("strides", 1) -
        setting("pads", 0);
    const Expression position =
        pairs.Part(3, axis, axis + 1).To(DataType::kFloat64) + regular.To(DataType::kFloat64);
    return (position * 2 + 1) / x.Extent(2 + axis).To(DataType::kFloat64) - 1;
  };
  const Expression grid = Concatenate({coordinates(1), coordinates(0)}, 3).MoveAxis(3, 5);
  const Expression pixels = offsets.Size(2, 4);
  Expression samples =
      x.Reshape({images, x.Extent(1) / groups, x.Extents({2, 3})})
          .Emit("GridSample", {grid.Reshape({images, taps, pixels, node.List({2})})});
  if (node.HasInput(4))
    samples = samples * node.Input(4).Reshape({images, node.List({1}), taps, pixels});
  std::vector<ValueId> others = {
      filter.Reshape({filter.Extent(0), filter.Size(1, 4), node.List({1, 1})})};
  if (node.HasInput(3)) others.push_back(node.Input(3));
  return samples.Reshape({x.Extent(0), x.Extent(1) * taps, size})
      .Emit("Convolution", others, {{"groups", Dims{node.Int("group", 1)}}});
}

}  // namespace

void AddConvolutions(LoweringTable& table) {
  table["CausalConvWithState"] = CausalConvWithState;
  table["Conv"] = [](OnnxNode& node) { return Convolve(node, /*transposed=*/false); };
  table["ConvInteger"] = ConvInteger;
  table["ConvTranspose"] = [](OnnxNode& node) { return Convolve(node, /*transposed=*/true); };
  table["DeformConv"] = DeformConv;
  table["QLinearConv"] = QLinearConv;
}

}  // namespace quern::onnx_import
