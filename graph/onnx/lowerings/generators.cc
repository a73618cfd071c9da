// Operators that make a tensor from a description of it.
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
  return node.Fail(Unimplemented("expected a dense, numeric value"));
}

ValueId ConstantOfShape(OnnxNode& node) {
  const Tensor value = node.Take<Tensor>("value").value_or(Tensor::Zeros({DataType::kFloat32, {}}));
  return node.Wrap(node.EmitConstant(value)).AsScalar().Broadcast(node.Input(0));
}

ValueId EyeLike(OnnxNode& node) {
  const Expression x = node.Input(0);
  if (x.rank() != 2) return node.Fail(InvalidArgument("expected a matrix, got ", x.type()));
  return Equal(Diagonals(x.Shape()), node.List({node.Int("k", 0)}))
      .To(node.TypeAttribute("dtype", x.data_type()));
}

ValueId Progression(OnnxNode& node) {
  node.Ignore("stash_type");
  const DataType type = node.Input(0).data_type();
  const auto input = [&](size_t index) {
    const Expression scalar = node.Input(index).AsScalar();
    return IsFloat(type) ? Widened(scalar) : scalar.To(DataType::kInt64);
  };
  const Expression start = input(0), limit = input(1), delta = input(2);
  const Expression count = IsFloat(type) ? ((limit - start) / delta).Apply("CEIL")
                                         : -Binary("FLOOR_DIV", start - limit, delta);
  return (Max(count.AsCount(), 0).Iota().To(start.data_type()) * delta + start).To(type);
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
  table["Constant"] = Constant;
  table["ConstantOfShape"] = ConstantOfShape;
  table["EyeLike"] = EyeLike;
  table["Multinomial"] = Multinomial;
  table["Range"] = Progression;
}

}  // namespace quern::onnx_import
