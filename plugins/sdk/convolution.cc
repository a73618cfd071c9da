#include "plugins/sdk/convolution.h"

namespace quern::sdk {
namespace {

bool HasPlanarWindow(const Problem& problem) {
  return problem.output().rank() <= 4 && problem.operations[0].Text("padding") == "EXPLICIT";
}

std::optional<Convolution> ParseConvolution(const Problem& problem) {
  if (!HasPlanarWindow(problem)) return {};
  const Operation& operation = problem.operations[0];
  const std::vector<uint32_t>& inputs = operation.inputs;
  const std::optional<Epilogue> epilogue =
      Epilogue::Parse(problem, 1, inputs.size() > 2 ? int64_t{inputs[2]} : -1);
  if (!epilogue) return {};
  const Tensor& filter = problem.tensors[inputs[1]];
  Convolution convolution{
      .input = Image(problem.tensors[inputs[0]]),
      .filter = Image(filter),
      .output = Image(problem.output()),
      .input_index = inputs[0],
      .filter_index = inputs[1],
      .output_index = static_cast<int64_t>(problem.input_count),
      .window = Window(operation, Dims(filter.shape.begin() + 2, filter.shape.end())),
      .groups = operation.Int("groups"),
      .flipped = operation.Text("mode") == "CONVOLUTION",
      .epilogue = *epilogue,
      .workers = problem.workers,
  };
  if (epilogue->addend >= 0) {
    convolution.addend =
        Image(problem.tensors[epilogue->addend].BroadcastTo(problem.output().shape));
  }
  return convolution;
}

}  // namespace

Image::Image(const Tensor& tensor)
    : batch(tensor.shape[0]),
      channels(tensor.shape[1]),
      height(tensor.rank() == 4 ? tensor.shape[2] : 1),
      width(tensor.shape.back()),
      batch_stride(tensor.strides[0]),
      channel_stride(tensor.strides[1]),
      row_stride(tensor.rank() == 4 ? tensor.strides[2] : 0),
      pixel_stride(tensor.strides.back()) {}

Window::Window(const Operation& operation, const Dims& taps) {
  const Dims& pads = operation.Ints("pads");
  const auto axis = [&](size_t i) {
    return WindowAxis{taps[i], operation.Ints("strides")[i], operation.Ints("dilations")[i],
                      pads[i], pads[taps.size() + i]};
  };
  if (taps.size() == 2) y = axis(0);
  x = axis(taps.size() - 1);
}

std::optional<Convolution> Convolution::ParseForward(const Problem& problem) {
  const bool matches = problem.operations[0].Is(
      "Convolution", {"dilations", "groups", "mode", "padding", "pads", "strides"});
  return matches ? ParseConvolution(problem) : std::nullopt;
}

std::optional<Convolution> Convolution::ParseBackwardData(const Problem& problem) {
  // The output's shape already reflects the two `output_` attributes.
  const bool matches = problem.operations[0].Is(
      "ConvolutionBackwardData", {"dilations", "groups", "mode", "output_padding", "output_shape",
                                  "padding", "pads", "strides"});
  return matches ? ParseConvolution(problem) : std::nullopt;
}

std::optional<Pooling> Pooling::Parse(const Problem& problem) {
  // The output's shape already reflects `ceil_mode`.
  const Operation* operation = problem.Single(
      "Pooling", {"ceil_mode", "dilations", "mode", "padding", "pads", "strides", "window"});
  if (operation == nullptr || !HasPlanarWindow(problem)) return {};
  const std::string& mode = operation->Text("mode");
  return Pooling{Image(problem.tensors[0]), Image(problem.output()),
                 Window(*operation, operation->Ints("window")),
                 mode == "MAX"       ? Mode::kMax
                 : mode == "AVERAGE" ? Mode::kAverage
                                     : Mode::kAverageWithPadding};
}

}  // namespace quern::sdk
