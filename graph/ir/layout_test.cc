#include "graph/ir/layout.h"

#include <algorithm>
#include <random>

#include "gtest/gtest.h"

namespace quern {
namespace {

Dims RandomFactors(std::mt19937& random) {
  Dims shape(1 + random() % 4, 1);
  for (int64_t prime : {2, 2, 3, 2}) shape[random() % shape.size()] *= prime;
  return shape;
}

// Whether any strides at all put the elements at these offsets.
bool Expressible(const Layout& source, const Dims& shape) {
  Dims strides(shape.size());
  const Layout dense = Layout::Dense(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    strides[axis] = source.OffsetOf(dense.strides()[axis]);
  const Layout only_candidate(shape, strides);
  for (int64_t i = 0; i < ElementCount(shape); ++i) {
    if (only_candidate.OffsetOf(i) != source.OffsetOf(i)) return false;
  }
  return true;
}

TEST(Layout, ReshapesExactlyWhenStridesCan) {
  std::mt19937 random(1);
  int views = 0;
  for (int round = 0; round < 3000; ++round) {
    const Dims shape = RandomFactors(random), target = RandomFactors(random);
    AxisOrder order = RowMajor(std::ssize(shape));
    std::ranges::shuffle(order, random);
    Dims outer = shape;
    outer[random() % outer.size()] += random() % 2;
    const Layout source(shape, Layout::Dense(outer, order).strides());

    const std::optional<Layout> view = source.Reshaped(target);
    ASSERT_EQ(view.has_value(), Expressible(source, target))
        << ToString(shape) << ToString(source.strides()) << ToString(target);
    for (int64_t i = 0; view && i < 24; ++i) ASSERT_EQ(view->OffsetOf(i), source.OffsetOf(i));
    views += view ? 1 : 0;
  }
  EXPECT_GT(views, 500);
  EXPECT_LT(views, 2500);
}

TEST(Layout, ChannelsLastIsRowMajorWhenOnlyUnitAxesMove) {
  EXPECT_EQ(Layout::Dense({2, 8, 1, 1}, ChannelsLast(4)), Layout::Dense({2, 8, 1, 1}));
  EXPECT_EQ(Layout::Dense({1, 8, 4, 5}, ChannelsLast(4)).strides(), (Dims{0, 1, 40, 8}));
}

TEST(Shape, OverflowIsRefusedEvenWhenEmpty) {
  EXPECT_TRUE(CheckShape(Dims{1 << 20, 1 << 20}).ok());
  EXPECT_FALSE(CheckShape(Dims{1 << 30, 1 << 30, 1 << 30}).ok());
  EXPECT_FALSE(CheckShape(Dims{0, 1 << 30, 1 << 30, 1 << 30}).ok());
}

}  // namespace
}  // namespace quern
