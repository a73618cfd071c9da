// Fourier transforms. A signal's last axis has its real part, and perhaps its imaginary part.
#include <cmath>

#include "graph/ops/families.h"

namespace quern::ops {
namespace {

absl::Status CheckSignal(const TensorType& signal) {
  const bool is_wide = IsFloat(signal.data_type) && ElementBytes(signal.data_type) >= 4;
  if (is_wide && signal.rank() >= 2 &&
      (Compatible(signal.shape.back(), 1) || signal.shape.back() == 2)) {
    return absl::OkStatus();
  }
  return InvalidArgument("expected float32 or float64 whose last axis has 1 or 2 parts, got ",
                         signal);
}

// Kernels do not see the inputs that decide shapes, so the number is copied to an attribute. The
// result tells whether it is known yet.
absl::StatusOr<bool> CopyToAttribute(Inference& node, size_t input, const std::string& name) {
  const Value& number = *node.inputs[input];
  if (!Compatible(number.type.elements(), 1))
    return InvalidArgument("expected one ", name, ", got ", number.type);
  if (!number.constant) return false;
  ABSL_ASSIGN_OR_RETURN(node.attributes[name], number.constant->ToInts());
  return true;
}

absl::Status CheckIsPositiveExtent(std::string_view name, int64_t number) {
  if (number >= 1 && number <= kMaxExtent) return absl::OkStatus();
  return InvalidArgument("expected a ", name, " from 1 to ", kMaxExtent, ", got ", number);
}

absl::StatusOr<TensorType> InferFourier(Inference node) {
  TensorType output = node.input(0);
  ABSL_RETURN_IF_ERROR(CheckSignal(output));
  ABSL_ASSIGN_OR_RETURN(const bool knows_axis, CopyToAttribute(node, 1, "axis"));
  ABSL_ASSIGN_OR_RETURN(const bool knows_length, CopyToAttribute(node, 2, "length"));
  const bool onesided = node.attributes.Int("onesided") != 0,
             inverse = node.attributes.Int("inverse") != 0;
  int64_t extent = kOpen;
  if (knows_length) {
    extent = node.attributes.Int("length");
    ABSL_RETURN_IF_ERROR(CheckIsPositiveExtent("length", extent));
    if (onesided && !inverse) extent = extent / 2 + 1;
  }
  if (knows_axis) {
    ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(node));
    if (axis == output.rank() - 1)
      return InvalidArgument("cannot transform the last axis, which holds the parts of a number");
    output.shape[axis] = extent;
  } else {
    std::ranges::fill(output.shape, kOpen);
  }
  output.shape.back() = onesided && inverse ? 1 : 2;
  return output;
}

absl::StatusOr<TensorType> InferShortTimeFourier(Inference node) {
  const TensorType &signal = node.input(0), &window = node.input(1);
  ABSL_RETURN_IF_ERROR(CheckSignal(signal));
  if (signal.rank() != 3 || window.rank() != 1 || window.data_type != signal.data_type) {
    return InvalidArgument("expected a signal [N, L, parts] and a window [W] of one type, got ",
                           signal, " and ", window);
  }
  ABSL_ASSIGN_OR_RETURN(const bool knows_step, CopyToAttribute(node, 2, "step"));
  const int64_t samples = signal.shape[1], length = window.shape[0],
                step = node.attributes.Int("step");
  ABSL_RETURN_IF_ERROR(CheckIsPositiveExtent("step", step));
  TensorType output{signal.data_type, {signal.shape[0], kOpen, kOpen, 2}};
  if (length == kOpen) return output;
  if (length == 0 || (samples != kOpen && samples < length))
    return InvalidArgument("a window of ", length, " does not fit ", signal);
  if (samples != kOpen && knows_step) output.shape[1] = (samples - length) / step + 1;
  output.shape[2] = node.attributes.Int("onesided") != 0 ? length / 2 + 1 : length;
  return output;
}

// The customary 5 n log n for each transform.
double FourierFlops(const TensorType& output, int64_t axis, int64_t length) {
  const int64_t lines = output.elements() / output.shape[axis] / output.shape.back();
  const auto points = static_cast<double>(length);
  return 5 * static_cast<double>(lines) * points * std::log2(points);
}

}  // namespace

void AddSignals(OperatorRegistry& registry) {
  registry.Add({.name = "Fourier",
                .min_inputs = 3,
                .max_inputs = 3,
                .attributes = {{"inverse", Dims{0}},
                               {"onesided", Dims{0}},
                               {"axis", Dims{0}},
                               {"length", Dims{1}}},
                .first_shape_input = 1,
                .infer = InferFourier,
                .flops = [](NodeView node) {
                  return FourierFlops(node.output, node.attributes.Int("axis"),
                                      node.attributes.Int("length"));
                }});
  registry.Add({.name = "ShortTimeFourier",
                .min_inputs = 3,
                .max_inputs = 3,
                .attributes = {{"onesided", Dims{0}}, {"step", Dims{1}}},
                .first_shape_input = 2,
                .infer = InferShortTimeFourier,
                .flops = [](NodeView node) {
                  return FourierFlops(node.output, 2, node.inputs[1]->type.shape[0]);
                }});
}

}  // namespace quern::ops
