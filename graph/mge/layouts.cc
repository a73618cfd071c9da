#include "graph/mge/layouts.h"

namespace quern::mge {
namespace {

// Joins runs of neighbouring axes, of these lengths. The extents must be fixed.
Expression JoinAxes(Expression x, const Dims& run_lengths) {
  Dims shape;
  int64_t axis = 0;
  for (int64_t length : run_lengths) {
    int64_t& extent = shape.emplace_back(1);
    for (; length > 0; --length) extent *= x.KnownExtent(axis++);
  }
  return x.Reshape({x.List(shape)});
}

}  // namespace

ImageLayout::ImageLayout(MgeNode& node, uint32_t format)
    : node_(node),
      name_(node.Choose("format", format,
                        {"NCHW", "NHWC", "", "NCHW4", "", "", "NCHW88", "NCHW44", "NCHW44_DOT"})),
      lanes_(name_ == "NCHW88"            ? 8
             : name_.starts_with("NCHW4") ? 4
                                          : 0) {}

ImageLayout ImageLayout::Blocked(MgeNode& node, int64_t lanes) { return {node, "blocked", lanes}; }

Expression ImageLayout::ToPlain(Expression image) const {
  if (name_ == "NHWC") return image.Transpose({0, 3, 1, 2});
  // A network's first layer takes a plain image, whatever its format.
  if (lanes_ == 0 || image.rank() != 5) return image;
  const PlainImages& known = node_.plain_images();
  if (const auto found = known.find(ValueId{image}); found != known.end())
    return {node_, found->second};
  const Expression pixels{node_, node_.Reshape(image.Transpose({0, 2, 3, 1, 4}), {0, 0, 0, -1})};
  return pixels.Transpose({0, 3, 1, 2});
}

Expression ImageLayout::FromPlain(Expression image) const {
  if (name_ == "NHWC") return image.Transpose({0, 2, 3, 1});
  if (lanes_ == 0) return image;
  const Expression pixels{node_,
                          node_.Reshape(image.Transpose({0, 2, 3, 1}), {0, 0, 0, -1, lanes_})};
  const Expression blocked = pixels.Transpose({0, 3, 1, 2, 4});
  node_.plain_images()[blocked] = image;
  return blocked;
}

ImageLayout::Filter ImageLayout::PlainFilter(Expression filter, bool is_grouped) const {
  if (!IsStatic(filter.type().shape) || filter.rank() < 4) {
    return {
        node_.Refuse(InvalidArgument("expected a filter with fixed extents, got ", filter.type()))};
  }
  const bool has_two_lanes = lanes_ != 0 && name_ != "NCHW4";
  if (has_two_lanes && is_grouped && filter.rank() == 6) {
    // Depthwise, as [G/lanes, 1, 1, R, S, lanes].
    const Expression weights = JoinAxes(filter.Transpose({0, 5, 1, 2, 3, 4}), {3, 1, 1, 1});
    return {weights, weights.KnownExtent(0)};
  }
  const int64_t groups = is_grouped ? filter.KnownExtent(0) : 1;
  if (is_grouped) {
    Dims runs(filter.rank() - 1, 1);
    runs[0] = 2;
    filter = JoinAxes(filter, runs);
  }
  if (name_ == "NHWC") return {filter.Transpose({0, 3, 1, 2}), groups};
  if (lanes_ == 0) return {filter, groups};
  // [K, C/4, R, S, 4].
  if (!has_two_lanes) return {JoinAxes(filter.Transpose({0, 1, 4, 2, 3}), {1, 2, 1, 1}), groups};
  // A first layer's [K/lanes, R, S, C, lanes].
  if (filter.rank() == 5)
    return {JoinAxes(filter.Transpose({0, 4, 3, 1, 2}), {2, 1, 1, 1}), groups};
  // [K/lanes, C/lanes, R, S], and then the lanes of C and of K, which NCHW44_DOT swaps.
  const Dims order = name_ == "NCHW44_DOT" ? Dims{0, 4, 1, 5, 2, 3} : Dims{0, 5, 1, 4, 2, 3};
  return {JoinAxes(filter.Transpose(order), {2, 2, 1, 1}), groups};
}

Expression BetweenLayers(MgeNode& node,
                         absl::FunctionRef<Expression(const std::vector<Expression>&)> formula) {
  std::vector<Expression> operands = node.Inputs();
  const auto image = std::ranges::find_if(
      operands, [&](Expression operand) { return node.plain_images().contains(ValueId{operand}); });
  if (image == operands.end()) return formula(operands);
  const int64_t blocks = image->KnownExtent(1), lanes = image->KnownExtent(4);
  const auto is_number = [](Expression x) { return x.type().shape == Dims{1}; };
  const auto has_same_channels = [&](Expression x) {
    return x.rank() == 5 && blocks != kOpen && x.KnownExtent(1) == blocks &&
           x.KnownExtent(4) == lanes;
  };
  for (Expression operand : operands) {
    if (!is_number(operand) && !has_same_channels(operand)) return formula(operands);
  }
  const ImageLayout layout = ImageLayout::Blocked(node, lanes);
  for (Expression& operand : operands) operand = layout.ToPlain(operand);
  return layout.FromPlain(formula(operands));
}

}  // namespace quern::mge
