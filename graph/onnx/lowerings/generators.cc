// Operators that make a tensor from a description of it.
#include <numbers>

#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

ValueId Constant(OnnxNode& node) {
  if (auto tensor = node.Take<Tensor>("value")) return node.EmitConstant(*tensor);
  if (auto ints = node.Take<Dims>("value_ints")) return node.EmitInts(*ints);
  if (auto floats = node.Take<Floats>("value_floats")) {
    return node.EmitConstant(
        *Tensor::FromDoubles({DataType::kFloat32, {std::ssize(*floats)}}, *floats));
  }
  if (node.HasAttribute("value_int")) return node.List({node.Int("value_int", 0)}).AsScalar();
  if (node.HasAttribute("value_float"))
    return node.EmitScalar(node.Float("value_float", 0), DataType::kFloat32);
  return node.Fail(Unimplemented("expected a dense value"));
}

ValueId ConstantOfShape(OnnxNode& node) {
  const Tensor value = node.Take<Tensor>("value").value_or(Tensor::Zeros({DataType::kFloat32, {}}));
  return node.Wrap(node.EmitConstant(value)).AsScalar().Broadcast(node.Input(0));
}

ValueId EyeLike(OnnxNode& node) {
  const Expression x = node.Input(0);
  if (x.rank() != 2) return node.Fail(InvalidArgument("expected a matrix, got ", x.type()));
  // No diagonal lies further out than this, so the columns fit int32, which compares faster.
  const int64_t shift = std::clamp(node.Int("k", 0), -kMaxExtent, kMaxExtent);
  const Expression marked = Min(x.Extent(0).Iota() + node.List({shift}), x.Extent(1));
  return Equal(marked.To(DataType::kInt32).Unsqueeze({1}), x.Extent(1).Iota().To(DataType::kInt32))
      .To(node.TypeAttribute("dtype", x.data_type()));
}

// Dividing each end by itself keeps their difference from overflowing.
Expression StepsBetween(Expression start, Expression limit, Expression delta) {
  const auto whole = [&](Expression x) { return Binary("FLOOR_DIV", x, delta); };
  const Expression steps =
      whole(limit) - whole(start) - whole(FloorMod(start, delta) - FloorMod(limit, delta));
  return Equal(Less(start, limit), Less(0, delta)).Select(steps, steps.Scalar(0));
}

ValueId Progression(OnnxNode& node) {
  node.Ignore("stash_type");
  const DataType type = node.Input(0).data_type();
  const auto input = [&](size_t index) {
    const Expression scalar = node.Input(index).AsScalar();
    return IsFloat(type) ? Widened(scalar) : scalar.To(DataType::kInt64);
  };
  const Expression start = input(0), limit = input(1), delta = input(2);
  const Expression count =
      IsFloat(type) ? ((limit - start) / delta).Apply("CEIL") : StepsBetween(start, limit, delta);
  const Expression steps = Max(count.AsCount(), 0).Iota();
  if (!IsFloat(type) && start.KnownValue() == 0 && delta.KnownValue() == 1) return steps.To(type);
  return (steps.To(start.data_type()) * delta + start).To(type);
}

// a0 - a1 cos(t) + a2 cos(2t), as t goes once round.
Lowering CosineWindow(double a0, double a1, double a2 = 0) {
  return [=](OnnxNode& node) {
    const Expression size = node.Input(0).AsCount();
    const Expression period = node.Flag("periodic", true) ? size : size - 1;
    const Expression angle =
        size.Iota().To(DataType::kFloat64) * (2 * std::numbers::pi) / period.To(DataType::kFloat64);
    return (a0 - angle.Apply("COS") * a1 + (angle * 2).Apply("COS") * a2)
        .To(node.TypeAttribute("output_datatype", DataType::kFloat32));
  };
}

Expression Random(OnnxNode& node, Expression shape, const std::string& distribution,
                  DataType type) {
  return shape.Emit("Random", {},
                    {{"distribution", distribution},
                     {"to", type.ToString()},
                     {"seed", node.Take<Floats>("seed").value_or(Floats())}});
}

Expression Normal(OnnxNode& node, Expression shape, DataType type) {
  return Random(node, shape, "NORMAL", type) * node.Float("scale", 1) + node.Float("mean", 0);
}

Expression Uniform(OnnxNode& node, Expression shape, DataType type) {
  const double low = node.Float("low", 0), high = node.Float("high", 1);
  return Random(node, shape, "UNIFORM", type) * (high - low) + low;
}

ValueId Bernoulli(OnnxNode& node) {
  const Expression chance = Widened(node.Input(0));
  return Less(Random(node, chance.Shape(), "UNIFORM", chance.data_type()), chance)
      .To(node.TypeAttribute("dtype", node.Input(0).data_type()));
}

ValueId Multinomial(OnnxNode& node) {
  const Expression x = node.Input(0).To(DataType::kFloat64);
  if (x.rank() != 2)
    return node.Fail(InvalidArgument("expected a matrix, got ", node.Input(0).type()));
  const Expression totals = x.Emit("Softmax").Emit("Accumulate", {node.List({1})}).Unsqueeze({1});
  const Expression shape = Concatenate({x.Extent(0), node.List({node.Int("sample_size", 1), 1})});
  const Expression draws =
      Random(node, shape, "UNIFORM", x.data_type()) * totals.Gather(node.List({-1}), 2);
  return AtMost(totals, draws)
      .To(node.TypeAttribute("dtype", DataType::kInt32))
      .Reduce("SUM", {2})
      .Squeeze({2});
}

}  // namespace

void AddGenerators(LoweringTable& table) {
  for (const auto& [name, draw] :
       {std::pair("RandomNormal", &Normal), std::pair("RandomUniform", &Uniform)}) {
    table[name] = [draw](OnnxNode& node) {
      return draw(node, node.List(node.Ints("shape")),
                  node.TypeAttribute("dtype", DataType::kFloat32));
    };
    table[absl::StrCat(name, "Like")] = [draw](OnnxNode& node) {
      return draw(node, node.Input(0).Shape(),
                  node.TypeAttribute("dtype", node.Input(0).data_type()));
    };
  }
  table["Bernoulli"] = Bernoulli;
  table["BlackmanWindow"] = CosineWindow(0.42, 0.5, 0.08);
  table["Constant"] = Constant;
  table["ConstantOfShape"] = ConstantOfShape;
  table["EyeLike"] = EyeLike;
  table["HammingWindow"] = CosineWindow(25.0 / 46, 21.0 / 46);
  table["HannWindow"] = CosineWindow(0.5, 0.5);
  table["Multinomial"] = Multinomial;
  table["Range"] = Progression;
}

}  // namespace quern::onnx_import
