#include "test/conformance/layer_families.h"

#include "test/conformance/choices.h"

namespace quern::conformance {
namespace {

struct Layer {
  int64_t groups, group_inputs, group_outputs;
  Dims image, window;
  bool plain = false;
};

Attributes Window(TestCase& t, const Dims& window, bool plain) {
  Dims strides, dilations, pads(2 * window.size());
  for (size_t i = 0; i < window.size(); ++i) {
    strides.push_back(plain ? 1 : t.Pick({1, 1, 2, 2, 3}));
    dilations.push_back(plain ? 1 : t.Pick({1, 1, 1, 2, 3}));
    for (size_t side : {i, window.size() + i})
      pads[side] = t.OneIn(3) ? t.Between(0, 3) : window[i] / 2;
  }
  return {{"strides", strides}, {"dilations", dilations}, {"pads", pads}};
}

struct Shapes {
  Dims image, filter;
  Attributes attributes;
};

Shapes ShapesOf(TestCase& t, const Layer& layer, bool transposed) {
  const int64_t inputs = layer.groups * layer.group_inputs,
                outputs = layer.groups * layer.group_outputs;
  Dims image = layer.image, filter = layer.window;
  image.insert(image.begin(), {t.Pick({1, 1, 2, 3}), inputs});
  filter.insert(filter.begin(), {transposed ? inputs : outputs,
                                 transposed ? layer.group_outputs : layer.group_inputs});
  Attributes attributes = Window(t, layer.window, layer.plain);
  attributes["groups"] = Dims{layer.groups};
  if (t.OneIn(5)) attributes["mode"] = "CONVOLUTION";
  if (transposed && t.OneIn(3)) attributes["output_padding"] = Dims(layer.window.size(), 1);
  return {image, filter, attributes};
}

bool AddLayer(TestCase& t, const Layer& layer, bool transposed = false) {
  const auto [image, filter, attributes] = ShapesOf(t, layer, transposed);
  const Arrangement arrangement = Image(t);
  std::vector<Input> operands = {{image, image[1] <= 4 && t.OneIn(2) ? kRowMajor : arrangement},
                                 {filter, t.OneIn(5) ? Any(t) : kRowMajor, !t.OneIn(4)}};
  if (!t.OneIn(4)) operands.push_back({{layer.groups * layer.group_outputs}, kRowMajor, true});
  if (!t.Add(transposed ? "ConvolutionBackwardData" : "Convolution", operands, attributes))
    return false;
  AddEpilogue(t, arrangement);
  return true;
}

Layer AnyLayer(TestCase& t) {
  Layer layer{t.Pick({1, 1, 1, 2, 3}), t.OneIn(3) ? t.Between(1, 4) : Channels(t), Channels(t)};
  for (int64_t axis = t.OneIn(5) ? 1 : 2; axis > 0; --axis) {
    layer.image.push_back(Side(t));
    layer.window.push_back(t.Pick({1, 1, 2, 3, 3, 4, 5}));
  }
  return layer;
}

}  // namespace

void AddEpilogue(TestCase& t, Arrangement arrangement) {
  if (t.OneIn(2))
    t.Add("Elemwise", {{Thinned(t, t.result_shape()), arrangement, t.OneIn(3)}}, {{"mode", "ADD"}});
  if (t.OneIn(3)) {
    t.Add("Elemwise", {}, {{"mode", "RELU"}});
  } else if (t.OneIn(2)) {
    t.Add("Elemwise", {}, {{"mode", "CLAMP"}, {"parameters", Floats{-0.5, 0.75}}});
  }
  t.Finish(arrangement);
}

bool Convolution(TestCase& t) { return AddLayer(t, AnyLayer(t)); }
bool Deconvolution(TestCase& t) { return AddLayer(t, AnyLayer(t), /*transposed=*/true); }

bool WideLayer(TestCase& t) {
  const int64_t inputs = t.Between(1, 5), wide = WideChannels(t);
  if (t.OneIn(3)) return AddLayer(t, {1, inputs, wide, {3, 4}, {2, 3}}, /*transposed=*/true);
  // With planes, it is the pixels that lie along a tile.
  const bool planar = t.OneIn(2);
  const Arrangement arrangement = planar ? kRowMajor : kChannelsLast;
  t.Add("BatchConvBias", {{{2, inputs, 1, planar ? wide : 9}, arrangement},
                          {{2, planar ? 7 : wide, inputs, 1, planar ? 1 : 2}}});
  t.Finish(arrangement);
  return true;
}

bool IntegerConvolution(TestCase& t) {
  const bool transposed = t.OneIn(3), plain = t.OneIn(3);
  Layer layer = AnyLayer(t);
  if (t.OneIn(10)) layer = {1, 801, 9, {2, 3}, {1, 2}};
  const DataType input = plain ? DataType::kInt8 : AnyQuantized(t),
                 filter = plain ? DataType::kInt8 : AnyQuantized(t);
  Shapes shapes = ShapesOf(t, layer, transposed);
  std::vector<Input> operands = {Bytes(shapes.image, Any(t), false, input),
                                 Bytes(shapes.filter, Any(t), t.OneIn(2), filter)};
  if (t.OneIn(2)) {
    const DataType sum =
        plain ? DataType::kInt32
              : *DataType::Quantized(DataType::kInt32, input.scale() * filter.scale());
    operands.push_back({{layer.groups * layer.group_outputs}, kRowMajor, true, sum, -1e6, 1e6});
  }
  if (!t.Add(transposed ? "ConvolutionBackwardData" : "Convolution", operands, shapes.attributes))
    return false;
  t.Finish(Any(t));
  return true;
}

bool BatchConvBias(TestCase& t, bool blocked, bool tiled) {
  const auto channels = [&] {
    return blocked ? t.Between(1, 9) + (tiled ? 9 : 0) : tiled ? t.Between(60, 70) : Channels(t);
  };
  const auto side = [&] { return tiled ? t.Between(10, 13) : Side(t); };
  const int64_t batch = t.Between(1, tiled ? 2 : 3), inputs = channels(), outputs = channels();
  const bool pointwise = t.OneIn(tiled ? 2 : 4);
  const Dims window =
      pointwise ? Dims{1, 1} : Dims{t.Pick({1, 1, 2, 3}), t.Pick({1, 3, tiled ? 2 : 5})};
  Attributes attributes = pointwise ? Attributes() : Window(t, window, /*plain=*/tiled);
  attributes["activation"] = t.Pick({"IDENTITY", "RELU", "H_SWISH"});
  const Arrangement arrangement =
      blocked ? t.Pick({kRowMajor, kRowMajor, kRowMajorSlice}) : Image(t);
  std::vector<Input> operands = {
      {{batch, inputs, side(), side()}, arrangement},
      {{batch, outputs * (blocked ? 4 : 1), inputs, window[0], window[1]}, kRowMajor, t.OneIn(4)}};
  // Powers of two make many exact ties.
  const float scale = t.Pick({0.125F, 0.03F});
  const DataType bytes = *DataType::Quantized(DataType::kInt8, scale);
  if (blocked) {
    attributes["output_scale"] = Floats{scale * scale * t.Pick({256, 1024})};
    attributes["rounding"] = AnyRounding(t);
    for (Input& operand : operands) {
      operand.shape.push_back(4);
      operand = Bytes(operand.shape, operand.arrangement, operand.constant, bytes);
    }
  }
  TestCase probe = t;
  if (!probe.Add("BatchConvBias", operands, attributes)) return false;
  const Dims& whole = probe.result_shape();
  Dims bias = whole;
  if (!t.OneIn(6)) bias[0] = bias[2] = bias[3] = 1;
  if (t.OneIn(2)) {
    operands.push_back(blocked
                           ? Input{bias, kRowMajor, true,
                                   *DataType::Quantized(DataType::kInt32, scale * scale), -3e4, 3e4}
                           : Input{bias, kRowMajor, true});
  }
  if (t.OneIn(2))
    operands.push_back(
        blocked ? Bytes(whole, arrangement, false, *DataType::Quantized(DataType::kInt8, 2))
                : Input{whole, arrangement});
  t.Add("BatchConvBias", operands, attributes);
  t.Finish(arrangement);
  return true;
}

bool Convolution3x3(TestCase& t) {
  return AddLayer(
      t, {t.Pick({1, 1, 1, 2}), Channels(t), Channels(t), {Side(t), Side(t)}, {3, 3}, true});
}

// Several groups fit in one register tile.
bool NarrowGroups(TestCase& t) {
  const int64_t size = t.Pick({1, 3});
  if (t.OneIn(2)) {
    const int64_t channels = t.Pick({4, 4, 8, 16});
    return AddLayer(t, {t.Pick({2, 3, 5}), channels, channels, {3, Side(t)}, {3, 3}, t.OneIn(2)});
  }
  return AddLayer(t, {t.Pick({4, 6, 8}),
                      t.Between(1, 5),
                      t.Pick({2, 3, 4}),
                      {Side(t), Side(t)},
                      {size, size},
                      t.OneIn(2)});
}

// Large enough in one direction to take several blocks or passes.
bool BlockedConvolution(TestCase& t) {
  const int64_t size = t.Pick({1, 3, 3});
  const Layer layers[] = {{1, t.Pick({255, 385, 530}), 17, {3, 4}},
                          {1, t.Between(2, 5), 9, {t.Between(30, 53), t.Between(30, 53)}},
                          {1, 5, t.Pick({129, 200, 257}), {5, 7}}};
  Layer layer = layers[t.Between(0, 2)];
  layer.window = {size, size};
  layer.plain = !t.OneIn(4);
  return AddLayer(t, layer);
}

// Dense and aligned, and large enough for libraries to offer their fused and compiled kernels.
bool NetworkLayer(TestCase& t) {
  const int64_t size = t.Pick({1, 3}), inputs = size == 1 ? 256 : 32, outputs = t.Pick({96, 128});
  const int64_t stride = t.Pick({1, 1, 2});
  t.Add("Convolution",
        {{{1, inputs, 15 * stride, 15 * stride}, kChannelsLast},
         {{outputs, inputs, size, size}, kRowMajor, true},
         {{outputs}, kRowMajor, true}},
        {{"pads", Dims(4, size / 2)}, {"strides", Dims(2, stride)}});
  if (t.OneIn(2)) t.Add("Elemwise", {{t.result_shape(), kChannelsLast}}, {{"mode", "ADD"}});
  if (t.OneIn(2)) {
    t.Add("Elemwise", {}, {{"mode", "RELU"}});
  } else if (t.OneIn(2)) {
    t.Add("Elemwise", {}, {{"mode", "CLAMP"}, {"parameters", Floats{0, 6}}});
  }
  t.Finish(kChannelsLast);
  return true;
}

bool Depthwise(TestCase& t) {
  Layer layer = AnyLayer(t);
  layer.image.back() = t.OneIn(10) ? 290 : Side(t);
  return AddLayer(t, {Channels(t), 1, 1, layer.image, layer.window});
}

bool Pooling(TestCase& t) {
  Layer layer = AnyLayer(t);
  Attributes attributes = Window(t, layer.window, false);
  attributes["window"] = layer.window;
  attributes["mode"] = t.Pick({"MAX", "AVERAGE", "AVERAGE_WITH_PADDING"});
  attributes["ceil_mode"] = Dims{t.Between(0, 1)};
  layer.image.insert(layer.image.begin(), {t.Between(1, 2), Channels(t)});
  if (!t.Add("Pooling", {{layer.image, Image(t)}}, attributes)) return false;
  t.Finish(Image(t));
  return true;
}

// An image as a request gives it, with its channels in planes.
bool PlanarImage(TestCase& t) {
  const Input image{{t.Between(1, 2), t.Between(1, 4), t.Between(3, 7), t.Between(3, 40)},
                    kRowMajor};
  if (t.OneIn(2)) {
    const Input extents{.shape = {2},
                        .type = DataType::kInt64,
                        .known = Tensor::FromInts({Side(t), t.Between(1, 40)})};
    t.Add("Resize", {image, extents}, {{"mode", "LINEAR"}, {"axes", Dims{2, 3}}});
  } else {
    const Dims window = {t.Between(1, 3), t.Between(1, 3)};
    Attributes attributes = Window(t, window, /*plain=*/false);
    attributes["window"] = window;
    attributes["mode"] = t.Pick({"MAX", "AVERAGE", "AVERAGE_WITH_PADDING"});
    if (!t.Add("Pooling", {image}, attributes)) return false;
  }
  t.Finish(t.Pick({kRowMajor, kChannelsLast}));
  return true;
}

}  // namespace quern::conformance
