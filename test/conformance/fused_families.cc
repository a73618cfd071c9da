#include "test/conformance/fused_families.h"

#include <cmath>

#include "test/conformance/choices.h"

namespace quern::conformance {
namespace {

Arrangement ChannelsInnermost(TestCase& t) { return t.Pick({kChannelsLast, kChannelsLastSlice}); }

void Apply(TestCase& t, const std::string& mode, std::vector<Input> others = {}) {
  t.Add("Elemwise", std::move(others),
        {{"mode", mode}, {"parameters", mode == "CLAMP" ? Floats{-1, 2} : Floats()}});
}

void AddTail(TestCase& t, Arrangement arrangement) {
  const Input sums{.result_of = t.last_operation()};
  const auto operand = [&] { return Input{Thinned(t, t.result_shape()), arrangement, t.OneIn(2)}; };
  switch (t.Between(0, 3)) {
    case 0:
      return Apply(t, t.Pick({"SILU", "GELU", "H_SWISH", "TANH", "SIGMOID"}));
    case 1:
      // As in a leaky ReLU, the sums are read twice.
      Apply(t, "MUL", {operand()});
      return Apply(t, "MAX", {sums});
    case 2:
      Apply(t, "ADD", {operand()});
      return Apply(t, "ADD", {sums});
    default:
      Apply(t, "RELU");
      Apply(t, "MUL", {operand()});
      return Apply(t, "ADD", {operand()});
  }
}

Attributes Sliding(TestCase& t, int64_t taps) {
  Dims pads(4, taps / 2);
  for (int64_t& pad : pads) pad = t.OneIn(4) ? t.Between(0, taps - 1) : pad;
  return {{"strides", Dims(2, t.Pick({1, 2}))}, {"pads", pads}};
}

// Each of these takes the result so far, or else the image.
bool Convolve(TestCase& t, std::vector<Input> image, const Dims& filter,
              Attributes attributes = {}) {
  image.push_back({filter, kRowMajor, true});
  if (!t.OneIn(4)) image.push_back({{filter[0]}, kRowMajor, true});
  return t.Add("Convolution", std::move(image), std::move(attributes));
}

bool Slide(TestCase& t, std::vector<Input> image, int64_t channels) {
  const int64_t taps = t.Pick({2, 3, 3, 3, 5, 7});
  Attributes attributes = Sliding(t, taps);
  if (t.OneIn(3)) {
    attributes["window"] = Dims(2, taps);
    attributes["mode"] = t.Pick({"MAX", "MAX", "AVERAGE"});
    attributes["ceil_mode"] = Dims{t.Between(0, 1)};
    return t.Add("Pooling", std::move(image), attributes);
  }
  attributes["groups"] = Dims{channels};
  if (!Convolve(t, std::move(image), {channels, 1, taps, taps}, attributes)) return false;
  if (t.OneIn(2)) Apply(t, t.Pick({"CLAMP", "SILU"}));
  return true;
}

Attributes QuantizeTo(TestCase& t, DataType type) {
  return {{"to", DataType(type.storage()).ToString()},
          {"scale", Floats{type.scale()}},
          {"zero_point", Dims{type.zero_point()}},
          {"rounding", AnyRounding(t)}};
}

}  // namespace

bool SlidingWindow(TestCase& t) {
  const int64_t channels = t.Pick({8, 9, 16, 17, 24, 35});
  const Dims shape = {t.Between(1, 2), channels, t.Between(1, 8),
                      t.Pick({7, 8, 13, 14, 15, 29, 42})};
  if (!Slide(t, {{shape, ChannelsInnermost(t)}}, channels)) return false;
  t.Finish(ChannelsInnermost(t));
  return true;
}

bool ProductWithTail(TestCase& t) {
  const int64_t inputs = t.OneIn(3) ? 3 : Channels(t), outputs = t.OneIn(6) ? 150 : Channels(t);
  const bool matrices = t.OneIn(3);
  const Arrangement arrangement = matrices ? t.Pick({kRowMajor, kRowMajorSlice}) : Image(t);
  if (matrices) {
    const Dims right = t.OneIn(3) ? Dims{2, inputs, outputs} : Dims{inputs, outputs};
    t.Add("MatMul",
          {{{2, t.OneIn(5) ? 130 : Side(t), inputs}, arrangement}, {right, kRowMajor, true}});
  } else {
    const int64_t taps = t.Pick({1, 3, 3}),
                  groups = t.Pick<int64_t>({1, 1, outputs < 10 ? 4 : 2, outputs});
    const Dims filter = groups == outputs ? Dims{outputs, 1, taps, taps}
                                          : Dims{groups * outputs, inputs, taps, taps};
    Convolve(t, {{{t.Between(1, 2), groups * filter[1], Side(t), Side(t)}, arrangement}}, filter,
             {{"groups", Dims{groups}}, {"pads", Dims(4, taps / 2)}});
  }
  AddTail(t, arrangement);
  t.Finish(arrangement);
  return true;
}

// Its numbers are small and its scales powers of two, so that no step rounds until it is meant to.
bool Requantized(TestCase& t) {
  const auto bytes = [&](float scale) {
    return *(t.OneIn(2) ? DataType::Quantized(DataType::kInt8, scale, t.Pick({0, -128, 5}))
                        : DataType::Quantized(DataType::kUint8, scale, 3));
  };
  const int64_t inputs = Channels(t), outputs = t.OneIn(6) ? 300 : Channels(t),
                taps = t.Pick({1, 3});
  const bool matrices = t.OneIn(3);
  const Arrangement arrangement = matrices ? t.Pick({kRowMajor, kRowMajorSlice}) : Image(t);
  const DataType input = bytes(0.5), filter = *DataType::Quantized(DataType::kInt8, 0x1p-6);
  if (matrices) {
    t.Add("MatMul", {Bytes({2, Side(t), inputs}, arrangement, false, input),
                     Bytes({inputs, outputs}, kRowMajor, true, filter)});
  } else {
    t.Add("Convolution",
          {Bytes({t.Between(1, 2), inputs, Side(t), Side(t)}, arrangement, false, input),
           Bytes({outputs, inputs, taps, taps}, kRowMajor, true, filter)},
          {{"pads", Dims(4, taps / 2)}});
  }
  t.Add("TypeCvt", {});
  t.Add("TypeCvt", {}, QuantizeTo(t, bytes(8)));
  if (t.OneIn(2)) {
    t.Add("TypeCvt", {});
    const Input own{.result_of = t.last_operation()};
    t.AddAside("TypeCvt", {Bytes(t.result_shape(), arrangement, false, bytes(2))});
    Apply(t, "ADD", {own});
    t.Add("TypeCvt", {}, QuantizeTo(t, bytes(16)));
  }
  t.Finish(arrangement);
  return true;
}

bool Prologue(TestCase& t) {
  const Dims shape = {t.Between(1, 2), t.OneIn(12) ? 600 : Channels(t), Side(t), Side(t)};
  const Arrangement arrangement = ChannelsInnermost(t);
  t.Add("Elemwise",
        {{{t.Pick<int64_t>({1, shape[0]}), shape[1], 1, 1}, arrangement}, {shape, arrangement}},
        {{"mode", "MUL"}});
  if (t.OneIn(2)) Apply(t, "RELU");
  Convolve(t, {}, {t.OneIn(2) ? WideChannels(t) : Channels(t), shape[1], 1, 1});
  if (t.OneIn(2)) Apply(t, "ADD", {{t.result_shape(), arrangement}});
  if (t.OneIn(3)) AddTail(t, arrangement);
  t.Finish(arrangement);
  return true;
}

bool LayersInARow(TestCase& t) {
  const int64_t channels = t.Pick({5, 8, 17, 26}), first = t.Between(0, 2);
  const bool narrows = first == 0 || t.OneIn(2);
  const Arrangement arrangement = ChannelsInnermost(t);
  const Dims shape = {t.Pick({1, 1, 2}),
                      first == 0   ? channels
                      : first == 1 ? 3
                                   : 6,
                      t.Pick({3, 8, 17}), t.Pick({55, 58})};
  std::vector<Input> image = {{shape, first == 1 ? kRowMajor : arrangement}};
  if (first > 0) {
    const int64_t taps = first == 1 ? 3 : 1;
    if (!Convolve(t, std::exchange(image, {}), {channels, shape[1], taps, taps},
                  first == 1 ? Sliding(t, taps) : Attributes()))
      return false;
    if (!t.OneIn(3)) Apply(t, t.Pick({"CLAMP", "SILU"}));
  }
  if (!Slide(t, image, channels)) return false;
  if (narrows) {
    Convolve(t, {}, {t.Pick({3, 16, 25}), channels, 1, 1});
    if (t.OneIn(2)) Apply(t, t.Pick({"ADD", "MUL"}), {{Thinned(t, t.result_shape()), arrangement}});
  }
  t.Finish(arrangement);
  return true;
}

bool DenseBatchConvBias(TestCase& t) {
  const int64_t taps = t.Pick({1, 3}), batch = t.Between(1, 3), outputs = Channels(t);
  // Large enough for several stretches of pixels, or blocks of tiles.
  const bool large = t.OneIn(8);
  const int64_t inputs = large ? (taps == 1 ? 300 : 3) : Channels(t), height = large ? 17 : Side(t),
                width = large ? 15 * taps : Side(t);
  const Arrangement arrangement = taps == 1 || t.OneIn(2) ? kRowMajor : kChannelsLast;
  std::vector<Input> operands = {{{batch, inputs, height, width}, arrangement},
                                 {{batch, outputs, inputs, taps, taps}}};
  if (t.OneIn(2)) operands.push_back({{1, outputs, 1, 1}, kRowMajor, true});
  if (t.OneIn(2)) operands.push_back({{batch, outputs, height, width}, arrangement});
  t.Add("BatchConvBias", operands,
        {{"pads", Dims(4, taps / 2)}, {"activation", t.Pick({"IDENTITY", "RELU", "H_SWISH"})}});
  t.Finish(arrangement);
  return true;
}

bool Attention(TestCase& t) {
  // A step of a decoder has few queries, and a cache with a position to a row.
  const bool decodes = t.OneIn(3);
  const Dims stack = decodes ? Dims{3} : t.Pick<Dims>({{}, {3}, {2, 2}});
  const int64_t rows = decodes      ? t.Between(1, 4)
                       : t.OneIn(6) ? 55
                                    : Side(t),
                depth = Channels(t), positions = t.OneIn(10) ? 400 : Channels(t);
  const auto stacked = [&](const Dims& matrix) {
    Dims shape = Thinned(t, stack);
    shape.insert(shape.end(), matrix.begin(), matrix.end());
    return shape;
  };
  const Arrangement arrangement = t.OneIn(10) ? kShuffled : t.Pick({kRowMajor, kRowMajorSlice});
  std::vector<Input> inputs = {{stacked({rows, depth}), arrangement},
                               {stacked({depth, positions}), Any(t)},
                               {stacked({positions, Channels(t)}), Any(t)}};
  if (decodes) {
    inputs[1] = {{3, depth, positions}, kChannelsLastSlice};
    inputs[2].arrangement = kRowMajorSlice;
  }
  const bool masks_rows = t.OneIn(4);
  if (t.OneIn(2))
    inputs.push_back({stacked({t.OneIn(2) ? 1 : rows, masks_rows ? 1 : positions}), arrangement});
  t.Add("Attention", inputs,
        {{"scale", Floats{1 / std::sqrt(depth)}}, {"nan_weights", t.Pick({"KEEP", "ZERO"})}});
  if (inputs.size() > 3) t.Plant(3, t.Pick<double>({-INFINITY, masks_rows ? -1e9 : -1e4, NAN}));
  t.Finish(arrangement);
  return true;
}

bool LayerNormalization(TestCase& t) {
  const Dims shape = {t.Between(1, 2), t.Between(1, 6), t.OneIn(10) ? 700 : Channels(t)};
  const double centre = t.Pick({0, 0, 1000});
  const Arrangement arrangement = t.OneIn(8) ? kShuffled : t.Pick({kRowMajor, kRowMajorSlice});
  std::vector<Input> inputs(t.Between(1, 3), {{shape[2]}});
  inputs[0] = {.shape = shape, .arrangement = arrangement, .low = centre - 2, .high = centre + 2};
  t.Add("LayerNormalization", inputs);
  if (t.OneIn(6)) t.Plant(0, NAN);
  t.Finish(arrangement);
  return true;
}

bool Comparison(TestCase& t) {
  const Dims shape = AnyShape(t, 0);
  const Arrangement arrangement = Any(t);
  // So narrow a range has many equal values.
  const Input side{.shape = shape, .arrangement = arrangement, .low = 1, .high = 1 + 3e-7};
  t.Add("Elemwise", {side, side}, {{"mode", t.Pick({"LT", "LEQ", "EQ"})}});
  t.Plant(t.Between(0, 1), NAN);
  if (t.OneIn(2)) Apply(t, "NOT");
  if (t.OneIn(2))
    Apply(t, t.Pick({"AND", "OR"}),
          {{Thinned(t, shape), arrangement, false, DataType::kBool, 0, 1}});
  t.Finish(arrangement);
  return true;
}

}  // namespace quern::conformance
