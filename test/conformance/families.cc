#include "test/conformance/families.h"

#include <cmath>

#include "test/conformance/choices.h"
#include "test/conformance/fused_families.h"
#include "test/conformance/low_bit_families.h"
#include "test/conformance/transformer_families.h"

namespace quern::conformance {
namespace {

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

// If `tiled`, it has more pixels and channels than a GPU's block takes at once.
bool BatchConvBias(TestCase& t, bool blocked, bool tiled = false) {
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

bool MatMul(TestCase& t) {
  const Dims batch = t.Pick<Dims>({{}, {}, {3}, {2, 3}});
  const int64_t rows = t.OneIn(10) ? 230 : Side(t), columns = Channels(t);
  const int64_t depth = t.OneIn(8) ? t.Pick({0, 385, 600}) : Channels(t);
  Dims left = Thinned(t, batch), right = Thinned(t, batch);
  left.insert(left.end(), {rows, depth});
  right.insert(right.end(), {depth, columns});
  const Arrangement arrangement =
      t.OneIn(10) ? kShuffled : t.Pick({kRowMajor, kRowMajor, kRowMajorSlice});
  if (!t.Add("MatMul", {{left, arrangement}, {right, Any(t), t.OneIn(2)}})) return false;
  if (t.OneIn(2)) t.Add("Elemwise", {{{columns}, kRowMajor, true}}, {{"mode", "ADD"}});
  AddEpilogue(t, arrangement);
  return true;
}

bool IntegerMatMul(TestCase& t) {
  const Dims batch = t.Pick<Dims>({{}, {}, {3}, {2, 3}});
  const int64_t depth = t.OneIn(8) ? t.Pick({0, 801}) : Channels(t);
  Dims left = Thinned(t, batch), right = Thinned(t, batch);
  left.insert(left.end(), {Side(t), depth});
  right.insert(right.end(), {depth, Channels(t)});
  if (!t.Add("MatMul", {Bytes(left, Any(t), false, AnyQuantized(t)),
                        Bytes(right, Any(t), t.OneIn(2), AnyQuantized(t))}))
    return false;
  t.Finish(Any(t));
  return true;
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

bool Elemwise(TestCase& t) {
  const int64_t arity = t.Pick({1, 1, 1, 1, 1, 2, 2, 2, 3, 4});
  const std::string_view mode =
      arity == 1 ? t.Pick({"RELU", "CLAMP", "NEGATE", "ABS", "CEIL", "FLOOR", "ROUND_EVEN", "SQRT",
                           "EXP", "LOG", "TANH", "ERF", "GELU", "SIGMOID", "SILU", "H_SWISH"})
      : arity == 2 ? t.Pick({"ADD", "SUB", "MUL", "TRUE_DIV", "MAX", "MIN", "FUSE_ADD_RELU",
                             "FUSE_ADD_SIGMOID", "FUSE_ADD_TANH", "FUSE_ADD_H_SWISH"})
      : arity == 3 ? "FUSE_MUL_ADD3"
                   : "FUSE_MUL_ADD4";
  const Dims shape = AnyShape(t, 0);
  const Arrangement arrangement = Any(t);
  const double size = t.Pick({0.01, 1.0, 9.0});
  std::vector<Input> inputs(arity, {.arrangement = arrangement, .low = -size, .high = size});
  for (Input& input : inputs) input.shape = Thinned(t, shape);
  t.Add("Elemwise", inputs,
        {{"mode", std::string(mode)}, {"parameters", mode == "CLAMP" ? Floats{-2, 6} : Floats()}});
  t.Plant(t.Between(0, arity - 1), t.Pick<double>({NAN, 0, 2.5, 200, -200}));
  t.Finish(arrangement);
  return true;
}

bool ElemwiseChain(TestCase& t) {
  const Arrangement arrangement = Any(t);
  t.Add("PowC", {{AnyShape(t, 0), arrangement}},
        {{"exponent", Floats{t.Pick({-2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 0.5})}}});
  for (int64_t links = t.Between(0, 5); links > 0; --links) {
    if (t.OneIn(2)) {
      t.Add("Elemwise", {}, {{"mode", t.Pick({"RELU", "TANH", "NEGATE"})}});
    } else {
      t.Add("Elemwise", {{Thinned(t, t.result_shape()), arrangement}},
            {{"mode", t.Pick({"ADD", "SUB", "MUL"})}});
    }
  }
  t.Finish(arrangement);
  return true;
}

bool TypeCvt(TestCase& t) {
  const Arrangement arrangement = Any(t);
  const DataType quantized = AnyQuantized(t);
  if (t.OneIn(2)) {
    const Dims shape = AnyShape(t, 0);
    t.Add("TypeCvt", {t.OneIn(4) ? Input{shape, arrangement, false, DataType::kInt32, -2e9, 2e9}
                                 : Bytes(shape, arrangement, false,
                                         t.OneIn(3) ? quantized.storage() : quantized)});
  } else {
    const double size = 300 * quantized.scale();
    t.Add("TypeCvt",
          {{.shape = AnyShape(t, 0), .arrangement = arrangement, .low = -size, .high = size}},
          {{"to", DataType(quantized.storage()).ToString()},
           {"scale", Floats{quantized.scale()}},
           {"zero_point", Dims{quantized.zero_point()}}});
    t.Plant(0, t.Pick<double>({NAN, INFINITY, -1e30, 1.25, 0.75}));
  }
  t.Finish(arrangement);
  return true;
}

bool Resize(TestCase& t) {
  const bool nearest = t.OneIn(2);
  const Dims shape = {t.Between(1, 2), Channels(t), t.Between(1, 6), t.Between(1, 6)};
  const Input extents{
      .shape = {2}, .type = DataType::kInt64, .known = Tensor::FromInts({Side(t), Side(t)})};
  t.Add("Resize",
        {t.OneIn(2) ? Bytes(shape, Image(t), false, AnyQuantized(t)) : Input{shape, Image(t)},
         extents},
        {{"mode", nearest ? "NEAREST" : "LINEAR"}, {"axes", Dims{2, 3}}});
  t.Finish(Image(t));
  return true;
}

// With rows enough for threads to share.
bool TallIntegerProduct(TestCase& t) {
  const int64_t depth = Channels(t), columns = Channels(t);
  const bool convolves = t.OneIn(2);
  const Arrangement arrangement = convolves ? kChannelsLast : kRowMajor;
  const Dims left = convolves ? Dims{1, depth, t.Between(15, 19), 17}
                              : Dims{t.Between(200, 260), depth},
             right = convolves ? Dims{columns, depth, 1, t.Between(1, 2)} : Dims{depth, columns};
  t.Add(convolves ? "Convolution" : "MatMul", {Bytes(left, arrangement, false, AnyQuantized(t)),
                                               Bytes(right, kRowMajor, true, AnyQuantized(t))});
  t.Finish(arrangement);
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

bool Reduce(TestCase& t) {
  const Dims shape = AnyShape(t, 0);
  Dims axes = RowMajor(std::ssize(shape));
  std::erase_if(axes, [&](int64_t) { return t.OneIn(2); });
  t.Add("Reduce", {{shape, Any(t)}},
        {{"mode", t.Pick({"SUM", "SUM_SQR", "PRODUCT", "MIN", "MAX", "MEAN"})}, {"axes", axes}});
  if (t.OneIn(5)) t.Plant(0, NAN);
  t.Finish(Any(t));
  return true;
}

bool Softmax(TestCase& t) {
  const Dims shape = AnyShape(t, 1);
  const double center = t.Pick({0, 0, 500, -500});
  t.Add("Softmax", {{.shape = shape, .arrangement = Any(t), .low = center - 4, .high = center + 4}},
        {{"axis", Dims{t.Between(0, std::ssize(shape) - 1)}}});
  t.Finish(Any(t));
  return true;
}

bool BatchNormalization(TestCase& t) {
  const Dims shape = AnyShape(t, 2);
  const Arrangement arrangement = Any(t);
  const Input statistic{{shape[1]}, t.Pick({kRowMajor, kRowMajorSlice})};
  // Raw features lie far from zero, and their mean must not cancel.
  const double centre = t.Pick({0, 2024});
  t.Add("BatchNormalization",
        {{.shape = shape, .arrangement = arrangement, .low = centre - 1, .high = centre + 1},
         statistic,
         statistic,
         {.shape = {shape[1]},
          .arrangement = statistic.arrangement,
          .low = centre - 1,
          .high = centre + 1},
         {.shape = {shape[1]}, .low = 0}});
  t.Finish(arrangement);
  return true;
}

bool AddUpdate(TestCase& t) {
  const Dims shape = AnyShape(t, 0);
  const Input coefficient{.always_float32 = true};
  t.Add("AddUpdate",
        {{shape, Any(t)}, {Thinned(t, shape), Any(t)}, coefficient, coefficient, coefficient});
  t.Finish(Any(t));
  return true;
}

DataType AnyWidth(TestCase& t) {
  using enum DataType::Storage;
  return t.Pick({kFloat32, kFloat32, kInt8, kInt16, kInt32, kInt64});
}

bool Copy(TestCase& t) {
  const Dims shape = t.OneIn(3) ? Dims{2, Channels(t), Side(t), Channels(t)} : AnyShape(t, 0);
  t.Add("Copy", {{shape, Any(t), false, AnyWidth(t), -100, 100}});
  t.Finish(Any(t));
  return true;
}

bool Gather(TestCase& t) {
  const Dims shape = AnyShape(t, 1);
  const int64_t axis = t.Between(0, std::ssize(shape) - 1);
  const auto extent = static_cast<double>(shape[axis]);
  const Input indices{t.Pick<Dims>({{}, {4}, {2, 3}}),
                      Any(t),
                      false,
                      t.Pick({DataType::kInt32, DataType::kInt64}),
                      -extent,
                      extent - 0.6};
  t.Add("Gather", {{shape, Any(t), false, AnyWidth(t), -100, 100}, indices},
        {{"axis", Dims{axis}}});
  t.Finish(Any(t));
  return true;
}

}  // namespace

std::span<const Family> Families() {
  static constexpr Family kFamilies[] = {
      {"Convolution", 200, [](TestCase& t) { return AddLayer(t, AnyLayer(t)); }},
      {"Convolution3x3", 100, Convolution3x3},
      {"BlockedConvolution", 30, BlockedConvolution},
      {"Depthwise", 120, Depthwise},
      {"Deconvolution", 120,
       [](TestCase& t) { return AddLayer(t, AnyLayer(t), /*transposed=*/true); }},
      {"IntegerConvolution", 120, IntegerConvolution},
      {"BatchConvBias", 100, [](TestCase& t) { return BatchConvBias(t, /*blocked=*/false); }},
      {"IntegerBatchConvBias", 100, [](TestCase& t) { return BatchConvBias(t, /*blocked=*/true); }},
      {"MatMul", 200, MatMul},
      {"Pooling", 200, Pooling},
      {"Elemwise", 1000, Elemwise},
      {"ElemwiseChain", 200, ElemwiseChain},
      {"TypeCvt", 200, TypeCvt},
      {"Resize", 80, Resize},
      {"Reduce", 200, Reduce},
      {"Softmax", 60, Softmax},
      {"BatchNormalization", 60, BatchNormalization},
      {"Copy", 200, Copy},
      {"Gather", 60, Gather},
      {"AddUpdate", 60, AddUpdate},
      {"IntegerMatMul", 100, IntegerMatMul},
      {"NetworkLayer", 12, NetworkLayer},
      {"TiledBatchConvBias", 40,
       [](TestCase& t) { return BatchConvBias(t, t.OneIn(2), /*tiled=*/true); }},
      {"SlidingWindow", 80, SlidingWindow},
      {"ProductWithTail", 150, ProductWithTail},
      {"Requantized", 100, Requantized},
      {"Prologue", 80, Prologue},
      {"LayersInARow", 100, LayersInARow},
      {"DenseBatchConvBias", 60, DenseBatchConvBias},
      {"Attention", 80, Attention},
      {"LayerNormalization", 80, LayerNormalization},
      {"Comparison", 80, Comparison},
      {"WideLayer", 90, WideLayer},
      {"NarrowGroups", 120, NarrowGroups},
      {"TallIntegerProduct", 50, TallIntegerProduct},
      {"PlanarImage", 60, PlanarImage},
      {"MixedMatMul", 80, MixedMatMul},
      {"DeepProduct", 90, DeepProduct},
      {"LongAttention", 12, LongAttention},
      {"TrainedBytes", 30, TrainedBytes},
      {"ByteWindow", 80, ByteWindow},
      {"QuantizedArithmetic", 120, QuantizedArithmetic},
      {"AttentionHeads", 24, AttentionHeads},
      {"StackedProduct", 60, StackedProduct},
      {"LongReduction", 20, LongReduction},
  };
  return kFamilies;
}

void ForEachCase(size_t family, double scale,
                 absl::FunctionRef<bool(int seed, const TestCase&)> body) {
  const auto cases = static_cast<int>(std::ceil(Families()[family].cases * scale));
  struct Round {
    int cases;
    DataType float_type;
    bool has_hazard;
  };
  int seed = 0;
  for (const Round& round : {Round{cases, DataType::kFloat32, false},
                             {cases / 4, DataType::kFloat16, false},
                             {cases * 2 / 3, DataType::kFloat32, true},
                             {cases / 8, DataType::kFloat16, true}}) {
    for (const int end = seed + round.cases; seed < end; ++seed) {
      TestCase test(family * 1'000'000 + seed, round.float_type);
      if (!Families()[family].draw(test) || (round.has_hazard && !test.PlantHazard())) continue;
      if (!body(seed, test)) return;
    }
  }
}

}  // namespace quern::conformance
