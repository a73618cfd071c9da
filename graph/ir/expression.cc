#include "graph/ir/expression.h"

#include <algorithm>
#include <numeric>

namespace quern {

Dims Range(int64_t begin, int64_t end) {
  Dims range(std::max<int64_t>(end - begin, 0));
  std::iota(range.begin(), range.end(), begin);
  return range;
}

int64_t Expression::KnownExtent(int64_t axis) const {
  const Dims shape = type().shape;
  const absl::StatusOr<int64_t> resolved = ResolveAxis(axis, std::ssize(shape));
  return resolved.ok() ? shape[*resolved] : kOpen;
}

Expression Expression::Emit(std::string_view op, std::vector<ValueId> others,
                            Attributes attributes) const {
  others.insert(others.begin(), id_);
  return {*emitter_, emitter_->Emit(op, std::move(others), std::move(attributes))};
}

std::optional<int64_t> Expression::KnownValue() const {
  const std::optional<Tensor> known = constant();
  if (!known || known->type().elements() != 1) return std::nullopt;
  if (data_type() == DataType::kBool) return known->bytes()[0] != 0 ? 1 : 0;
  const absl::StatusOr<Dims> ints = known->ToInts();
  return ints.ok() ? std::optional(ints->front()) : std::nullopt;
}

Expression Expression::ShapeWith(int64_t axis, Expression extent) const {
  return Concatenate({Extents(Range(0, axis)), extent, Extents(Range(axis + 1, rank()))});
}

Expression Expression::Size(int64_t begin, int64_t end) const {
  Expression size = begin < end ? Extent(begin) : List({1});
  for (int64_t axis = begin + 1; axis < end; ++axis) size = size * Extent(axis);
  return size;
}

Expression Expression::Reshape(const std::vector<Expression>& lists) const {
  return Emit("Reshape", {lists.empty() ? List({}) : Concatenate(lists)},
              {{"allow_zero", Dims{1}}});
}

Expression Expression::MoveAxis(int64_t from, int64_t to) const {
  Dims permutation = Range(0, rank());
  std::erase(permutation, from);
  permutation.insert(permutation.begin() + std::clamp<int64_t>(to, 0, std::ssize(permutation)),
                     from);
  return Transpose(permutation);
}

Expression Expression::Along(int64_t axis, int64_t rank) const {
  Dims added = Range(0, rank);
  std::erase(added, axis);
  return Unsqueeze(added);
}

Expression Branch(Expression condition, Expression if_true, Expression if_false) {
  return if_true.Emit("Branch", {if_false, condition});
}

Expression Concatenate(const std::vector<Expression>& parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  return parts[0].Emit("Concat", {parts.begin() + 1, parts.end()}, {{"axis", Dims{axis}}});
}

}  // namespace quern
