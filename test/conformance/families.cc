#include "test/conformance/families.h"

#include <cmath>

#include "test/conformance/choices.h"
#include "test/conformance/fused_families.h"
#include "test/conformance/layer_families.h"
#include "test/conformance/low_bit_families.h"
#include "test/conformance/transformer_families.h"

namespace quern::conformance {
namespace {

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
           {"zero_point", Dims{quantized.zero_point()}},
           {"rounding", AnyRounding(t)}});
    t.Plant(0, t.Pick<double>({NAN, INFINITY, -1e30, 1.25, 0.75, -1.25}));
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
      {"Convolution", 200, Convolution},
      {"Convolution3x3", 100, Convolution3x3},
      {"BlockedConvolution", 30, BlockedConvolution},
      {"Depthwise", 120, Depthwise},
      {"Deconvolution", 120, Deconvolution},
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
