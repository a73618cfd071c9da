#include "test/conformance/low_bit_families.h"

#include "test/conformance/choices.h"

namespace quern::conformance {
namespace {

// Powers of two, so that no step rounds until it is meant to.
DataType ExactBytes(TestCase& t, float scale) {
  return *(t.OneIn(2) ? DataType::Quantized(DataType::kInt8, scale, t.Pick({0, -128, 5}))
                      : DataType::Quantized(DataType::kUint8, scale, t.Pick({0, 3, 255})));
}

void Quantize(TestCase& t, DataType type) {
  if (t.OneIn(3)) {
    t.Add("Elemwise", {}, {{"mode", "RELU"}});
  } else if (t.OneIn(2)) {
    t.Add("Elemwise", {}, {{"mode", "CLAMP"}, {"parameters", Floats{-20, 70}}});
  }
  t.Add("TypeCvt", {},
        {{"to", DataType(type.storage()).ToString()},
         {"scale", Floats{type.scale()}},
         {"zero_point", Dims{type.zero_point()}}});
}

}  // namespace

bool MixedMatMul(TestCase& t) {
  const int64_t depth = t.OneIn(6) ? 600 : Channels(t),
                columns = t.OneIn(3) ? WideChannels(t) : Channels(t);
  const Arrangement arrangement = t.Pick({kRowMajor, kRowMajorSlice});
  t.Add(
      "MixedMatMul",
      {{.shape = {Side(t), depth}, .arrangement = arrangement, .always_float32 = true},
       {{depth, columns}, Any(t), !t.OneIn(4), t.Pick({DataType::kFloat16, DataType::kBfloat16})}});
  if (t.OneIn(2))
    t.Add("Elemwise", {{.shape = {columns}, .always_float32 = true}}, {{"mode", "ADD"}});
  t.Finish(arrangement);
  return true;
}

bool DeepProduct(TestCase& t) {
  const int64_t columns = t.Pick({17, 32, 40, 64, 70}), kind = t.Between(0, 2);
  if (kind == 0) {
    const int64_t depth = t.Pick({32, 33, 100, 383, 511});
    t.Add("MatMul", {{{Side(t), depth}}, {{depth, columns}, Any(t), true}});
    t.Finish(kRowMajor);
    return true;
  }
  const int64_t depth = t.Pick({33, 64, 127});
  const Dims filter = kind == 1 ? Dims{columns, depth, 2, 2} : Dims{depth, columns, 2, 3};
  t.Add(kind == 1 ? "Convolution" : "ConvolutionBackwardData",
        {{{1, depth, 3, 4}, kChannelsLast}, {filter, kRowMajor, true}},
        {{"pads", Dims{1, 0, 0, 1}}, {"strides", Dims{1, t.Between(1, 2)}}});
  t.Finish(kChannelsLast);
  return true;
}

bool LongAttention(TestCase& t) {
  const int64_t rows = t.Between(48, 53), depth = t.Pick({32, 41}), positions = t.Pick({33, 70});
  t.Add("Attention", {{{rows, depth}}, {{depth, positions}, Any(t)}, {{positions, 24}, Any(t)}},
        {{"scale", Floats{0.125}}});
  t.Finish(kRowMajor);
  return true;
}

bool TrainedBytes(TestCase& t) {
  const int64_t depth = Channels(t), columns = WideChannels(t);
  const DataType weights = *DataType::Quantized(DataType::kInt8, 1);
  // The largest inputs, and pairs of weights on both sides of what 16 bits can hold of them.
  t.Add("MatMul", {{{t.OneIn(3) ? 1 : Side(t), depth},
                    kRowMajor,
                    false,
                    *DataType::Quantized(DataType::kUint8, 1),
                    254.4,
                    255},
                   {{depth, columns}, Any(t), true, weights, -70, 70}});
  t.Finish(kRowMajor);
  return true;
}

bool ByteWindow(TestCase& t) {
  const int64_t channels = Channels(t), taps = t.Pick({2, 3, 3, 5});
  const Arrangement arrangement = t.Pick({kChannelsLast, kChannelsLastSlice});
  const bool is_long = t.OneIn(8);
  const Dims shape = {t.Between(1, 2), channels, is_long ? 2 : Side(t), is_long ? 290 : Side(t)};
  const Input image = Bytes(shape, arrangement, false, ExactBytes(t, 0.5));
  Attributes attributes = {{"strides", Dims{t.Between(1, 3), t.Between(1, 2)}},
                           {"dilations", Dims(2, t.Pick({1, 1, 2}))},
                           {"pads", Dims(4, t.Between(0, taps - 1))}};
  if (t.OneIn(3)) {
    attributes["window"] = Dims(2, taps);
    attributes["dilations"] = Dims(2, 1);
    attributes["mode"] = "MAX";
    if (!t.Add("Pooling", {image}, attributes)) return false;
  } else {
    attributes["groups"] = Dims{channels};
    std::vector<Input> operands = {
        image, Bytes({channels, 1, taps, taps}, Any(t), t.OneIn(2), ExactBytes(t, 0x1p-6))};
    if (t.OneIn(2))
      operands.push_back(
          {{channels}, kRowMajor, true, *DataType::Quantized(DataType::kInt32, 0x1p-7), -1e5, 1e5});
    if (!t.Add("Convolution", operands, attributes)) return false;
    if (t.OneIn(2)) {
      t.Add("TypeCvt", {});
      Quantize(t, ExactBytes(t, 4));
    }
  }
  t.Finish(arrangement);
  return true;
}

bool QuantizedArithmetic(TestCase& t) {
  const Dims shape = AnyShape(t, 1);
  const Arrangement arrangement = t.Pick({kRowMajor, kRowMajorSlice});
  const auto small = [&] {
    return Bytes(Thinned(t, shape), arrangement, false, ExactBytes(t, 0.5));
  };
  t.Add("TypeCvt", {t.OneIn(2) ? Bytes(shape, arrangement, false, ExactBytes(t, 0.25))
                               : Input{shape, arrangement, false, DataType::kInt32, -300, 300}});
  for (const char* mode : {"MUL", "ADD"}) {
    if (t.OneIn(3)) continue;
    const Input own{.result_of = t.last_operation()};
    t.AddAside("TypeCvt", {small()});
    const Input other{.result_of = t.last_operation()};
    t.AddAside("Elemwise", {own, other}, {{"mode", mode}});
  }
  Quantize(t, ExactBytes(t, t.Pick({1.0F, 32.0F})));
  t.Finish(arrangement);
  return true;
}

}  // namespace quern::conformance
