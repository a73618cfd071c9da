#include "test/conformance/transformer_families.h"

#include "test/conformance/choices.h"

namespace quern::conformance {

bool AttentionHeads(TestCase& t) {
  const int64_t batch = t.Between(1, 2), heads = t.Between(1, 2), shared = t.OneIn(3) ? 1 : heads;
  const int64_t rows = t.Pick({1, 5, 67}), positions = t.Pick({3, 64, 131}),
                depth = t.Pick({16, 32, 72});
  t.Add("Attention",
        {{{batch, heads, rows, depth}},
         {{batch, shared, depth, positions}, Arrangement::kTransposed},
         {{batch, shared, positions, depth}}},
        {{"scale", Floats{0.125}}, {"nan_weights", t.Pick({"KEEP", "ZERO"})}});
  t.Finish(kRowMajor);
  return true;
}

bool StackedProduct(TestCase& t) {
  const int64_t rows = t.Pick({1, 4, 9}), depth = t.Pick({1, 8, 13}), columns = t.Pick({1, 8, 11});
  const Dims stack = {t.Between(2, 3), t.Between(2, 4)};
  const auto matrices = [&](int64_t height, int64_t width) {
    return Input{{t.OneIn(3) ? 1 : stack[0], t.OneIn(3) ? 1 : stack[1], height, width},
                 t.Pick({kRowMajor, kRowMajorSlice, Arrangement::kTransposed})};
  };
  t.Add("MatMul", {matrices(rows, depth), matrices(depth, columns)});
  if (t.OneIn(2)) t.Add("Elemwise", {{{columns}, kRowMajor, true}}, {{"mode", "ADD"}});
  if (t.OneIn(2)) t.Add("Elemwise", {{t.result_shape()}}, {{"mode", "ADD"}});
  t.Finish(t.Pick({kRowMajor, kRowMajorSlice, Arrangement::kTransposed}));
  return true;
}

bool LongReduction(TestCase& t) {
  t.Add("Reduce",
        {{{t.Between(1, 2), 3, 131, t.Pick({9, 130})}, t.Pick({kRowMajor, kChannelsLast})}},
        {{"mode", t.Pick({"SUM", "MEAN", "MAX", "SUM_SQR"})}, {"axes", Dims{2, 3}}});
  t.Finish(kRowMajor);
  return true;
}

}  // namespace quern::conformance
