#include "graph/ops/window.h"

#include <algorithm>

namespace quern::ops {
namespace {

// Gives an empty list `count` copies of `minimum`, which is also its default.
absl::StatusOr<Dims> CompleteList(Attributes& attributes, const std::string& name, size_t count,
                                  int64_t minimum) {
  Dims list = attributes.Ints(name);
  if (list.empty()) list.assign(count, minimum);
  if (list.size() != count) {
    return InvalidArgument(name, " needs ", count, " values, got ", ToString(list));
  }
  if (std::ranges::min(list) < minimum || std::ranges::max(list) > kMaxExtent) {
    return InvalidArgument(name, " must be from ", minimum, " to ", kMaxExtent, ", got ",
                           ToString(list));
  }
  attributes[name] = list;
  return list;
}

struct Geometry {
  size_t rank;
  Dims strides;
  // The window's extents with dilation.
  Dims reach;
  // The beginnings of all axes, then their ends.
  Dims pads;
  std::string padding;

  void SplitPadding(size_t axis, int64_t total) {
    pads[axis] = padding == "SAME_UPPER" ? total / 2 : total - total / 2;
    pads[rank + axis] = total - pads[axis];
  }
  int64_t TotalPadding(size_t axis) const { return pads[axis] + pads[rank + axis]; }
  void MakeExplicit(Attributes& attributes) const {
    attributes["pads"] = pads;
    attributes["padding"] = "EXPLICIT";
  }
};

absl::StatusOr<Geometry> ReadGeometry(Attributes& attributes, const Dims& window) {
  Geometry geometry{.rank = window.size(), .padding = attributes.Text("padding")};
  ABSL_ASSIGN_OR_RETURN(geometry.strides, CompleteList(attributes, "strides", window.size(), 1));
  ABSL_ASSIGN_OR_RETURN(geometry.pads, CompleteList(attributes, "pads", 2 * window.size(), 0));
  ABSL_ASSIGN_OR_RETURN(const Dims dilations,
                        CompleteList(attributes, "dilations", window.size(), 1));
  for (size_t axis = 0; axis < window.size(); ++axis) {
    if (window[axis] < 1 || window[axis] > kMaxExtent / dilations[axis]) {
      return InvalidArgument("the window's dilated extents must be known and from 1 to ",
                             kMaxExtent, ", got ", ToString(window), " with dilations ",
                             ToString(dilations));
    }
    geometry.reach.push_back((window[axis] - 1) * dilations[axis] + 1);
  }
  return geometry;
}

}  // namespace

std::vector<AttributeSchema> WindowAttributes(std::vector<AttributeSchema> others) {
  others.insert(others.begin(),
                {{"strides", Dims()},
                 {"dilations", Dims()},
                 {"pads", Dims()},
                 {"padding", "EXPLICIT", {"EXPLICIT", "SAME_UPPER", "SAME_LOWER"}}});
  return others;
}

absl::StatusOr<Dims> SlideWindow(Attributes& attributes, const Dims& input, const Dims& window,
                                 bool ceil_mode) {
  ABSL_ASSIGN_OR_RETURN(Geometry geometry, ReadGeometry(attributes, window));
  Dims output(input.size(), kOpen);
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (input[axis] == kOpen) continue;
    const int64_t stride = geometry.strides[axis], reach = geometry.reach[axis];
    if (geometry.padding != "EXPLICIT") {
      const int64_t last_start = (input[axis] - 1) / stride * stride;
      geometry.SplitPadding(axis, std::max<int64_t>(0, last_start + reach - input[axis]));
    }
    const int64_t slack =
        input[axis] + geometry.TotalPadding(axis) - reach + (ceil_mode ? stride - 1 : 0);
    if (slack < 0) {
      return InvalidArgument("a window of ", ToString(geometry.reach), " does not fit input ",
                             ToString(input), " with pads ", ToString(geometry.pads));
    }
    output[axis] = slack / stride + 1;
    // Rounding up must not start a window in the padding.
    if (ceil_mode && (output[axis] - 1) * stride >= input[axis] + geometry.pads[axis]) {
      --output[axis];
    }
  }
  if (IsStatic(input)) geometry.MakeExplicit(attributes);
  return output;
}

absl::StatusOr<Dims> SpreadWindow(Attributes& attributes, const Dims& input, const Dims& window) {
  ABSL_ASSIGN_OR_RETURN(Geometry geometry, ReadGeometry(attributes, window));
  ABSL_ASSIGN_OR_RETURN(Dims extra, CompleteList(attributes, "output_padding", input.size(), 0));
  Dims wanted = attributes.Ints("output_shape");
  if (!wanted.empty()) {
    ABSL_ASSIGN_OR_RETURN(wanted, CompleteList(attributes, "output_shape", input.size(), 1));
  }
  Dims output(input.size(), kOpen);
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (input[axis] == kOpen) continue;
    const int64_t stride = geometry.strides[axis];
    const int64_t full = (input[axis] - 1) * stride + geometry.reach[axis] + extra[axis];
    if (!wanted.empty()) {
      geometry.SplitPadding(axis, std::max<int64_t>(0, full - wanted[axis]));
      extra[axis] += std::max<int64_t>(0, wanted[axis] - full);
      output[axis] = wanted[axis];
      continue;
    }
    if (geometry.padding != "EXPLICIT") {
      geometry.SplitPadding(axis, std::max<int64_t>(0, full - input[axis] * stride));
    }
    output[axis] = full - geometry.TotalPadding(axis);
    if (output[axis] < 1) {
      return InvalidArgument("pads ", ToString(geometry.pads), " leave no output of input ",
                             ToString(input));
    }
  }
  if (IsStatic(input)) {
    geometry.MakeExplicit(attributes);
    attributes["output_padding"] = extra;
    attributes["output_shape"] = Dims();
    // Worked-out pads obey the same bounds as given ones.
    ABSL_RETURN_IF_ERROR(ReadGeometry(attributes, window).status());
  }
  return output;
}

}  // namespace quern::ops
