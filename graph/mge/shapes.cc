// Operators that compute shapes, and that rearrange or pick elements. MegEngine has no tensors of
// rank 0, so a tensor never loses its last axis.
#include <cmath>

#include "graph/mge/lowerings.h"

namespace quern::mge {
namespace {

constexpr int64_t kNoAxis = 7;

// A list of changes or cuts has a few for each axis. A file may share one among all its nodes.
template <typename T>
auto FewItems(MgeNode& node, const flatbuffers::Vector<T>* list) {
  const bool fits = flatbuffers::VectorLength(list) <= 2 * kMaxRank;
  if (!fits) node.Fail(InvalidArgument("it lists too many axes"));
  return Items(fits ? list : nullptr);
}

Expression WithoutAxes(Expression x, Dims axes) {
  if (std::ssize(axes) == x.rank() && !axes.empty()) axes.pop_back();
  return axes.empty() ? x : x.Squeeze(axes);
}

Expression GetVarShape(MgeNode& node, const format::OptionalAxis& parameters) {
  Expression all = node.Input(0);
  for (size_t i = 1; i < node.input_count(); ++i) all = all.Broadcast(node.Input(i).Shape());
  return (parameters.axis() == kNoAxis ? all.Shape() : all.Extent(parameters.axis()))
      .To(DataType::kInt32);
}

// The axis is the one to infer, whatever the list holds there.
Expression Reshape(MgeNode& node, const format::OptionalAxis& parameters) {
  const Expression x = node.Input(0), shape = node.InputAsList(1);
  const int64_t axis = parameters.axis();
  if (axis == kNoAxis) return x.Reshape({shape});
  return x.Reshape({shape.Part(0, 0, axis), x.List({-1}), shape.Part(0, axis + 1, kMaxRank)});
}

// MegEngine leaves its elements undefined. Graphs use only its shape.
Expression Alloc(MgeNode& node, const format::Alloc&) {
  return Expression(node, node.EmitScalar(0, DataType::kFloat32)).Broadcast(node.InputAsList(0));
}

// The pattern has -1 for a new axis, and may leave out axes of extent 1.
Expression Dimshuffle(MgeNode& node, const format::Dimshuffle& parameters) {
  Expression x = node.Input(0);
  Dims order, added;
  for (int32_t axis : FewItems(node, parameters.pattern()))
    axis < 0 ? added.push_back(std::ssize(order) + std::ssize(added)) : order.push_back(axis);
  const Dims dropped = Range(std::ssize(order), x.rank());
  for (int64_t axis : Range(0, x.rank())) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  x = x.Transpose(order);
  if (!dropped.empty()) x = x.Squeeze(dropped);
  return added.empty() ? x : x.Unsqueeze(added);
}

Expression AxisAddRemove(MgeNode& node, const format::AxisAddRemove& parameters) {
  Expression x = node.Input(0);
  for (const format::AxisChange* change : FewItems(node, parameters.changes()))
    x = change->removes() != 0 ? WithoutAxes(x, {change->axis()}) : x.Unsqueeze({change->axis()});
  return x;
}

Expression Concat(MgeNode& node, const format::Axis& parameters) {
  return Concatenate(node.Inputs(), parameters.axis());
}

// The inputs after the first give the length of each part.
Results Split(MgeNode& node, const format::Axis& parameters) {
  const Expression x = node.Input(0);
  const absl::StatusOr<int64_t> axis = ResolveAxis(parameters.axis(), x.rank());
  if (!axis.ok()) return {node.Fail(axis.status())};
  std::vector<Expression> bounds = {x.List({0})};
  for (size_t i = 1; i < node.input_count(); ++i)
    bounds.push_back(bounds.back() + node.Input(i).AsCount());
  // This fails unless the parts cover the axis, where slices would quietly leave some of it out.
  const Expression whole = x.Reshape({x.ShapeWith(*axis, bounds.back())});
  Results parts;
  for (size_t i = 1; i < bounds.size(); ++i)
    parts.push_back(whole.Slice(*axis, bounds[i - 1], bounds[i]));
  return parts;
}

// Quern's operator would also broadcast the shape to the tensor's, so a reshape holds it to it.
Results Broadcast(MgeNode& node) {
  const Expression shape = node.InputAsList(1);
  return {node.Input(0).Broadcast(shape).Reshape({shape})};
}

// Takes the inputs that the cut asks for, from `next` on. It follows Python's rules.
Expression SliceAxis(MgeNode& node, Expression x, const format::Cut& cut, size_t& next) {
  const auto take = [&](bool is_given) {
    return is_given ? std::optional(node.Input(next++).AsCount()) : std::nullopt;
  };
  const std::optional<Expression> begin = take(cut.begin()), end = take(cut.end());
  const Expression step = take(cut.step()).value_or(x.List({1}));
  const Expression far_ahead = step / step.Apply("ABS") * x.List({kMaxElements});
  return x.Emit("Slice", {begin.value_or(-far_ahead), end.value_or(far_ahead),
                          x.List({int64_t{cut.axis()}}), step});
}

// An index is one number, and drops its axis.
Expression Subtensor(MgeNode& node, const format::Subtensor& parameters) {
  Expression x = node.Input(0);
  Dims indexed;
  size_t next = 1;
  for (const format::Cut* cut : FewItems(node, parameters.cuts())) {
    if (cut->index()) {
      indexed.push_back(int64_t{cut->axis()});
      x = x.Gather(node.Input(next++).AsCount(), indexed.back());
    } else {
      x = SliceAxis(node, x, *cut, next);
    }
  }
  return WithoutAxes(x, indexed);
}

// An index is a tensor, whose axes take the place of the one that it indexes.
Expression IndexByTensor(MgeNode& node, const format::Subtensor& parameters) {
  Expression x = node.Input(0);
  std::vector<std::pair<Expression, int64_t>> indices;
  size_t next = 1;
  for (const format::Cut* cut : FewItems(node, parameters.cuts())) {
    if (cut->index()) {
      indices.emplace_back(node.Input(next++), cut->axis());
    } else {
      x = SliceAxis(node, x, *cut, next);
    }
  }
  if (indices.size() != 1)
    return node.Refuse(Unimplemented("it indexes ", indices.size(), " axes, and Quern takes one"));
  return x.Gather(indices[0].first, indices[0].second);
}

Expression Padding(MgeNode& node, const format::Padding& given) {
  const int64_t widths[][2] = {{given.before0(), given.after0()}, {given.before1(), given.after1()},
                               {given.before2(), given.after2()}, {given.before3(), given.after3()},
                               {given.before4(), given.after4()}, {given.before5(), given.after5()},
                               {given.before6(), given.after6()}};
  const std::string mode = node.Choose("mode", given.mode(), {"REPLICATE", "REFLECT", "CONSTANT"});
  Expression x = node.Input(0);
  // For a quantized tensor, the value is what is stored.
  const DataType type = x.data_type();
  const double value = type.quantized()
                           ? (std::trunc(given.value()) - type.zero_point()) * type.scale()
                           : given.value();
  for (int64_t axis = 0; axis < std::min(x.rank(), std::ssize(widths)); ++axis) {
    const auto [before, after] = widths[axis];
    if (mode == "CONSTANT" || before + after == 0) {
      x = Padded(x, axis, before, after, value);
      continue;
    }
    const Expression last = x.Extent(axis) - 1,
                     places = (x.Extent(axis) + before + after).Iota() - before;
    x = x.Gather(mode == "REPLICATE" ? Min(Max(places, 0), last)
                                     : last - (last - places.Apply("ABS")).Apply("ABS"),
                 axis);
  }
  return x;
}

}  // namespace

Expression Padded(Expression x, int64_t axis, int64_t before, int64_t after, double value) {
  const auto border = [&](int64_t width) {
    const Expression number{x.emitter(), x.emitter().EmitScalar(value, DataType::kFloat32)};
    return Converted(number, x.data_type()).Broadcast(x.ShapeWith(axis, x.List({width})));
  };
  std::vector<Expression> parts = {x};
  if (before > 0) parts.insert(parts.begin(), border(before));
  if (after > 0) parts.push_back(border(after));
  return Concatenate(parts, axis);
}

void AddShapes(LoweringTable& table) {
  table["Identity"] = {[](MgeNode& node) -> Results { return {node.Input(0)}; }};
  table["Broadcast"] = {Broadcast};
  table["GetVarShapeV1"] = {WithParameters(GetVarShape)};
  table["ReshapeV1"] = {WithParameters(Reshape)};
  table["Alloc"] = {WithParameters(Alloc)};
  table["Dimshuffle"] = {WithParameters(Dimshuffle)};
  table["AxisAddRemove"] = {WithParameters(AxisAddRemove)};
  table["Concat"] = {WithParameters(Concat)};
  table["Split"] = {WithParameters(Split), [](const Operation& operation) {
                      return std::max<size_t>(operation.inputs.size(), 1) - 1;
                    }};
  table["Subtensor"] = {WithParameters(Subtensor)};
  table["IndexingMultiAxisVec"] = {WithParameters(IndexByTensor)};
  table["Padding"] = {WithParameters(Padding)};
}

}  // namespace quern::mge
