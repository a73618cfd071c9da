#include <algorithm>

#include "graph/passes/rewriting.h"

namespace quern {
namespace {

bool IsZeros(const Matcher& matcher, ValueId id) {
  const Node* broadcast = matcher.Producer(id, "Broadcast");
  const std::optional<Tensor>& constant =
      matcher.value(broadcast != nullptr ? broadcast->inputs[0] : id).constant;
  return constant && constant->bytes().find_first_not_of('\0') == std::string_view::npos;
}

// Takes one concatenation's zeros into the pads, if that is all that it adds to an image.
bool TakeZeros(const Matcher& matcher, ValueId& image, Dims& pads) {
  const Node* concatenation = matcher.Producer(image, "Concat");
  const int64_t axis = concatenation != nullptr ? concatenation->attributes.Int("axis") : 0;
  if (axis < 2) return false;
  std::optional<ValueId> inner;
  Dims wider = pads;
  for (ValueId part : concatenation->inputs) {
    const int64_t extent = matcher.value(part).type.shape[axis];
    if (extent != kOpen && IsZeros(matcher, part)) {
      wider[axis - 2 + (inner ? pads.size() / 2 : 0)] += extent;
    } else if (std::exchange(inner, part)) {
      return false;
    }
  }
  if (!inner) return false;
  image = *inner;
  pads = std::move(wider);
  return true;
}

std::optional<Replacement> PaddedConvolution(const Matcher& matcher, const Node& node) {
  // A quantized convolution pads with its zero point.
  if (node.op->name != "Convolution" || node.attributes.Text("padding") != "EXPLICIT" ||
      !IsFloat(matcher.value(node.output()).type.data_type)) {
    return {};
  }
  ValueId image = node.inputs[0];
  Dims pads = node.attributes.Ints("pads");
  // Pad gives one concatenation for each axis.
  for (size_t axes = pads.size() / 2; axes > 0 && TakeZeros(matcher, image, pads);) --axes;
  if (image == node.inputs[0]) return {};
  Replacement padded{"Convolution", node.inputs, node.attributes};
  padded.inputs[0] = image;
  padded.attributes["pads"] = pads;
  return padded;
}

}  // namespace

absl::StatusOr<bool> FoldPadding(Graph& graph, const PassContext& context) {
  return Rewrite(graph, context, {{PaddedConvolution}});
}

}  // namespace quern
