#include "test/conformance/families.h"

#include <cmath>

namespace quern::conformance {
namespace {

using Arrangement = TestCase::Arrangement;
using Input = TestCase::Input;
using enum Arrangement;

int64_t Channels(TestCase& t) {
  return t.Pick(
      {1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 63, 64, 65, 70});
}
int64_t Side(TestCase& t) { return t.Pick({1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14}); }
Arrangement Image(TestCase& t) {
  return t.OneIn(12) ? kShuffled : t.Pick({kChannelsLast, kChannelsLast, kChannelsLastSlice});
}
Arrangement Any(TestCase& t) {
  return t.Pick({kRowMajor, kChannelsLast, kChannelsLastSlice, kRowMajorSlice, kShuffled});
}

Dims AnyShape(TestCase& t, int64_t min_rank) {
  Dims shape(t.Between(min_rank, 4));
  for (int64_t& extent : shape) extent = t.Between(1, 5);
  if (!shape.empty()) shape[t.Between(0, std::ssize(shape) - 1)] = t.OneIn(8) ? 700 : Channels(t);
  return shape;
}

// A shape that broadcasts to this one.
Dims Thinned(TestCase& t, Dims shape) {
  if (!t.OneIn(3)) return shape;
  for (int64_t& extent : shape) extent = t.OneIn(2) ? 1 : extent;
  return {shape.begin() + t.Between(0, std::ssize(shape)), shape.end()};
}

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

bool AddLayer(TestCase& t, const Layer& layer, bool transposed = false) {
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
  const Arrangement arrangement = Image(t);
  std::vector<Input> operands = {{image, inputs <= 4 && t.OneIn(2) ? kRowMajor : arrangement},
                                 {filter, t.OneIn(5) ? Any(t) : kRowMajor, !t.OneIn(4)}};
  if (!t.OneIn(4)) operands.push_back({{outputs}, kRowMajor, true});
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

bool Convolution3x3(TestCase& t) {
  return AddLayer(
      t, {t.Pick({1, 1, 1, 2}), Channels(t), Channels(t), {Side(t), Side(t)}, {3, 3}, true});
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
  const auto [mode, arity] = t.Pick<std::pair<const char*, int>>({{"RELU", 1},
                                                                  {"CLAMP", 1},
                                                                  {"SIGMOID", 1},
                                                                  {"H_SWISH", 1},
                                                                  {"ADD", 2},
                                                                  {"SUB", 2},
                                                                  {"MUL", 2},
                                                                  {"TRUE_DIV", 2},
                                                                  {"MAX", 2},
                                                                  {"MIN", 2},
                                                                  {"FUSE_MUL_ADD3", 3}});
  const Dims shape = AnyShape(t, 0);
  const Arrangement arrangement = Any(t);
  std::vector<Input> inputs;
  inputs.reserve(arity);
  for (int i = 0; i < arity; ++i)
    inputs.push_back(
        {.shape = Thinned(t, shape), .arrangement = arrangement, .low = -9, .high = 9});
  const Floats parameters = std::string_view(mode) == "CLAMP" ? Floats{-2, 6} : Floats();
  t.Add("Elemwise", inputs, {{"mode", mode}, {"parameters", parameters}});
  t.Plant(t.Between(0, arity - 1), t.Pick<double>({NAN, 0, 200, -200}));
  t.Finish(arrangement);
  return true;
}

bool Reduce(TestCase& t) {
  const Dims shape = AnyShape(t, 0);
  Dims axes = RowMajor(std::ssize(shape));
  std::erase_if(axes, [&](int64_t) { return t.OneIn(2); });
  t.Add("Reduce", {{shape, Any(t)}}, {{"mode", t.Pick({"SUM", "MEAN", "MAX"})}, {"axes", axes}});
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
  t.Add("BatchNormalization",
        {{shape, arrangement}, statistic, statistic, statistic, {.shape = {shape[1]}, .low = 0}});
  t.Finish(arrangement);
  return true;
}

DataType AnyWidth(TestCase& t) {
  using enum DataType;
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
      {"MatMul", 200, MatMul},
      {"Pooling", 200, Pooling},
      {"Elemwise", 400, Elemwise},
      {"Reduce", 200, Reduce},
      {"Softmax", 60, Softmax},
      {"BatchNormalization", 60, BatchNormalization},
      {"Copy", 200, Copy},
      {"Gather", 60, Gather},
  };
  return kFamilies;
}

}  // namespace quern::conformance
