#include "graph/onnx/lowerings/windows.h"

namespace quern::onnx_import {

Attributes Window(OnnxNode& node) {
  Attributes attributes{{"strides", node.Ints("strides")},
                        {"dilations", node.Ints("dilations")},
                        {"pads", node.Ints("pads")}};
  const std::string auto_pad = node.Choice("auto_pad", "NOTSET");
  if (auto_pad == "VALID") {
    attributes["pads"] = Dims();
  } else if (auto_pad != "NOTSET" && !auto_pad.empty()) {
    attributes["padding"] = auto_pad;
  }
  return attributes;
}

SplitWindow::SplitWindow(NodeEmitter& emitter, const Attributes& window)
    : depth(window), plane(window) {
  for (const std::string name :
       {"window", "strides", "dilations", "pads", "output_padding", "output_shape"}) {
    if (!window.contains(name)) continue;
    const Dims& list = window.Ints(name);
    const size_t expected = name == "pads" ? 6 : 3;
    if (!list.empty() && list.size() != expected)
      emitter.Fail(InvalidArgument(name, " needs ", expected, " values, got ", ToString(list)));
    Dims first, others;
    for (size_t i = 0; i < list.size(); ++i) (i % 3 == 0 ? first : others).push_back(list[i]);
    depth[name] = first;
    plane[name] = others;
  }
}

}  // namespace quern::onnx_import
