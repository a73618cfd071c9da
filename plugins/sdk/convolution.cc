#include "plugins/sdk/convolution.h"

#include "plugins/sdk/stacks.h"

namespace quern::sdk {
namespace {

bool HasPlanarWindow(const Problem& problem, const Operation& operation) {
  return problem.tensors[operation.outputs[0]].rank() <= 4 &&
         operation.Text("padding") == "EXPLICIT";
}

// The problem's output, unless later operations change the shape.
const Tensor& ResultOf(const Problem& problem, const Operation& operation) {
  const Tensor& own = problem.tensors[operation.outputs[0]];
  return own.shape == problem.output().shape ? problem.output() : own;
}

std::optional<Convolution> IfWhole(const Problem& problem, std::optional<Convolution> convolution) {
  return convolution && convolution->epilogue.end == problem.operations.size() ? convolution
                                                                               : std::nullopt;
}

std::optional<Convolution> ParseConvolution(const Problem& problem, size_t index) {
  const Operation& operation = problem.operations[index];
  if (!HasPlanarWindow(problem, operation)) return {};
  const std::vector<uint32_t>& inputs = operation.inputs;
  const Tensor& result = ResultOf(problem, operation);
  const std::optional<Epilogue> epilogue =
      Epilogue::Parse(problem, index, 1, inputs.size() > 2 ? int64_t{inputs[2]} : -1);
  if (!epilogue) return {};
  const Tensor& filter = problem.tensors[inputs[1]];
  Convolution convolution{
      .input = Image(problem.tensors[inputs[0]]),
      .filter = Image(filter),
      .output = Image(result),
      .input_index = inputs[0],
      .filter_index = inputs[1],
      .output_index = static_cast<int64_t>(problem.input_count),
      .window = Window(operation, Dims(filter.shape.begin() + 2, filter.shape.end())),
      .groups = operation.Int("groups"),
      .flipped = operation.Text("mode") == "CONVOLUTION",
      .epilogue = *epilogue,
      .workers = problem.workers,
      .transposed = operation.name == "ConvolutionBackwardData",
  };
  convolution.bias.channel_stride = 1;
  if (epilogue->addend >= 0) {
    convolution.addend = Image(problem.tensors[epilogue->addend].BroadcastTo(result.shape));
  }
  return convolution;
}

}  // namespace

Image::Image(const Tensor& tensor)
    : batch(tensor.shape[0]),
      channels(tensor.shape[1] * (tensor.rank() == 5 ? 4 : 1)),
      height(tensor.rank() >= 4 ? tensor.shape[2] : 1),
      width(tensor.shape[tensor.rank() >= 4 ? 3 : 2]),
      batch_stride(tensor.strides[0]),
      channel_stride(tensor.strides[1]),
      row_stride(tensor.rank() >= 4 ? tensor.strides[2] : 0),
      pixel_stride(tensor.strides[tensor.rank() >= 4 ? 3 : 2]),
      blocked(tensor.rank() == 5),
      lane_stride(blocked ? tensor.strides[4] : 0) {}

Window::Window(const Operation& operation, const Dims& taps) {
  const Dims& pads = operation.Ints("pads");
  const auto axis = [&](size_t i) {
    return WindowAxis{taps[i], operation.Ints("strides")[i], operation.Ints("dilations")[i],
                      pads[i], pads[taps.size() + i]};
  };
  if (taps.size() == 2) y = axis(0);
  x = axis(taps.size() - 1);
}

std::optional<Convolution> Convolution::ParseAt(const Problem& problem, size_t index) {
  const bool matches = problem.operations[index].Is(
      "Convolution", {"compute_mode", "dilations", "groups", "mode", "padding", "pads", "strides"});
  return matches ? ParseConvolution(problem, index) : std::nullopt;
}

std::optional<Convolution> Convolution::ParseForward(const Problem& problem) {
  return IfWhole(problem, ParseAt(problem, 0));
}

std::optional<Convolution> Convolution::ParseBackwardData(const Problem& problem) {
  // The output's shape already reflects the two `output_` attributes.
  const bool matches = problem.operations[0].Is(
      "ConvolutionBackwardData", {"compute_mode", "dilations", "groups", "mode", "output_padding",
                                  "output_shape", "padding", "pads", "strides"});
  return matches ? IfWhole(problem, ParseConvolution(problem, 0)) : std::nullopt;
}

std::optional<Convolution> Convolution::ParsePerSample(const Problem& problem) {
  const Operation* operation = problem.Single(
      "BatchConvBias", {"activation", "dilations", "output_scale", "padding", "pads", "strides"},
      {"rounding"});
  if (operation == nullptr || operation->Text("padding") != "EXPLICIT") return {};
  Tensor filter = problem.tensors[1];
  const int64_t sample_stride = filter.strides[0];
  filter.shape.erase(filter.shape.begin());
  filter.strides.erase(filter.strides.begin());
  const auto inputs = static_cast<int64_t>(problem.input_count);
  Convolution c{.input = Image(problem.tensors[0]),
                .filter = Image(filter),
                .output = Image(problem.output()),
                .input_index = 0,
                .filter_index = 1,
                .output_index = inputs,
                .window = Window(*operation, {filter.shape[2], filter.shape[3]}),
                .groups = 1,
                .flipped = false,
                .workers = problem.workers,
                .per_sample = true,
                .filter_sample_stride = sample_stride,
                .hard_swish = operation->Text("activation") == "H_SWISH"};
  if (operation->Text("activation") == "RELU") c.epilogue.clamp.low = 0;
  const auto broadcast = [&](int64_t i) {
    return Image(problem.tensors[i].BroadcastTo(problem.output().shape));
  };
  if (inputs == 2) return c;
  // A lone third input is z if its type says so, or for floats if it is no ordinary bias.
  c.bias = broadcast(2);
  const Tensor& third = problem.tensors[2];
  const bool has_bias =
      inputs == 4 || (third.is_float() ? c.HasBiasPerChannel() : third.data_type == QUERN_INT32);
  if (has_bias) c.epilogue.bias = 2;
  if (inputs == 4 || !has_bias) c.addend = broadcast(c.epilogue.addend = inputs - 1);
  return c;
}

std::optional<Convolution> Convolution::ParseAny(const Problem& problem) {
  for (auto parse : {ParseForward, ParseBackwardData, ParsePerSample}) {
    if (std::optional<Convolution> convolution = parse(problem)) return convolution;
  }
  return {};
}

std::optional<Convolution> Convolution::FromMatMul(const Problem& problem) {
  const std::optional<MatMul> m = MatMul::ParseStart(problem);
  if (!m || m->epilogue.end > 1 || m->depth == 0) return {};
  const StridedLoop stacks = Stacks::Of(*m);
  if (stacks.axes().size() > 1) return {};
  const StridedLoop::Offsets& strides = stacks.row().strides;
  const auto image = [](Dims shape, Dims own) {
    return Image({.shape = std::move(shape), .strides = std::move(own)});
  };
  return Convolution{
      .input = image({m->batch, m->depth, m->rows},
                     {strides[Stacks::kLeft], m->left.column_stride, m->left.row_stride}),
      .filter = image({m->columns, m->depth, 1}, {m->right.column_stride, m->right.row_stride, 0}),
      .output = image({m->batch, m->columns, m->rows},
                      {strides[Stacks::kOutput], m->output.column_stride, m->output.row_stride}),
      .input_index = m->left_index,
      .filter_index = m->right_index,
      .output_index = m->output_index,
      .groups = 1,
      .flipped = false,
      .workers = problem.workers,
      .per_sample = !m->right.IsOneMatrix(),
      .filter_sample_stride = strides[Stacks::kRight]};
}

std::optional<Pooling> Pooling::Parse(const Problem& problem) {
  return problem.operations.size() == 1 ? ParseAt(problem, 0) : std::nullopt;
}

std::optional<Pooling> Pooling::ParseAt(const Problem& problem, size_t index) {
  const Operation& operation = problem.operations[index];
  // The output's shape already reflects `ceil_mode`.
  const bool matches = operation.Is(
      "Pooling", {"ceil_mode", "dilations", "mode", "padding", "pads", "strides", "window"});
  if (!matches || !HasPlanarWindow(problem, operation)) return {};
  const std::string& mode = operation.Text("mode");
  return Pooling{Image(problem.tensors[operation.inputs[0]]), Image(ResultOf(problem, operation)),
                 Window(operation, operation.Ints("window")),
                 mode == "MAX"       ? Mode::kMax
                 : mode == "AVERAGE" ? Mode::kAverage
                                     : Mode::kAverageWithPadding};
}

}  // namespace quern::sdk
