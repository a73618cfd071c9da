#include "graph/scheduling/schedule.h"

#include <numeric>

namespace quern {

Problem Schedule::Form::ToProblem(const Shapes& shapes) const {
  Problem problem{.input_count = input_count};
  problem.tensors.reserve(tensors.size());
  for (const auto& [type, id, constant, open_axes] : tensors) {
    const Layout& layout = shapes[id];
    const int64_t alignment =
        side == Side::kHost || is_transfer
            ? Problem::kFullAlignment
            : std::gcd(layout.offset() * ElementBytes(type), Problem::kFullAlignment);
    problem.tensors.push_back(
        {type, Layout(layout.shape(), layout.strides()), constant, alignment, open_axes});
  }
  problem.operations.reserve(operations.size());
  for (const auto& [op, rule, inputs, outputs] : operations)
    problem.operations.push_back(
        {op, rule ? shapes.AttributesOf(*rule) : Attributes(), inputs, outputs});
  return problem;
}

bool Schedule::Form::IsSameFor(const Shapes& a, const Shapes& b) const {
  return std::ranges::all_of(tensors,
                             [&](const Operand& t) { return a[t.layout] == b[t.layout]; }) &&
         std::ranges::all_of(operations, [&](const Operation& operation) {
           return !operation.rule ||
                  &a.AttributesOf(*operation.rule) == &b.AttributesOf(*operation.rule) ||
                  a.AttributesOf(*operation.rule) == b.AttributesOf(*operation.rule);
         });
}

}  // namespace quern
