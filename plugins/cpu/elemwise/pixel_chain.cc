#include "plugins/cpu/elemwise/pixel_chain.h"

#include <algorithm>

#include "plugins/sdk/subnormals.h"

namespace quern::cpu {
namespace {

// Algorithms round their sums differently. Past a step or a pole, the tuner could no longer tell
// that from a wrong answer.
bool IsGentle(const sdk::Operation& operation) {
  static constexpr std::string_view kModes[] = {"ABS",
                                                "ADD",
                                                "CLAMP",
                                                "ERF",
                                                "FUSE_ADD_H_SWISH",
                                                "FUSE_ADD_RELU",
                                                "FUSE_ADD_SIGMOID",
                                                "FUSE_ADD_TANH",
                                                "FUSE_MUL_ADD3",
                                                "GELU",
                                                "H_SWISH",
                                                "MAX",
                                                "MIN",
                                                "MUL",
                                                "NEGATE",
                                                "RELU",
                                                "SIGMOID",
                                                "SILU",
                                                "SUB",
                                                "TANH"};
  return operation.name == "Elemwise" && std::ranges::count(kModes, operation.Text("mode")) != 0;
}

}  // namespace

struct PixelChain::State {
  // One of the problem's inputs.
  struct Input {
    size_t operand;
    int64_t element_bytes, channel_stride;
  };

  ChainProgram program;
  // Operand 0 is the pixel's number, and the others are the program's.
  sdk::StridedLoop pixels;
  std::vector<Input> inputs;
  // The operand that the kernel supplies, or 0 if there is none.
  size_t sums = 0;
};

std::optional<PixelChain> PixelChain::Parse(const Problem& problem, size_t begin, size_t end,
                                            int64_t channel_axis) {
  std::optional<ChainProgram> program =
      ChainProgram::Compile(problem, std::span(problem.operations).subspan(begin, end - begin));
  if (!program) return {};
  const std::vector<uint32_t> operands = program->operands();
  Dims shape = problem.tensors[operands[0]].shape;
  std::vector<Dims> strides(operands.size(), Dims(shape.size()));
  std::vector<State::Input> inputs;
  size_t sums = 0;
  for (size_t i = 1; i < operands.size(); ++i) {
    const sdk::Tensor& tensor = problem.tensors[operands[i]];
    if (operands[i] < problem.input_count) {
      strides[i] = tensor.BroadcastTo(shape).strides;
      inputs.push_back({i, sdk::ElementBytes(tensor.data_type), strides[i][channel_axis]});
    } else if (begin > 0 && operands[i] == problem.operations[begin - 1].outputs[0] &&
               tensor.shape == shape) {
      sums = i;
    } else {
      return {};
    }
  }
  shape[channel_axis] = 1;
  for (int64_t axis = std::ssize(shape) - 1, count = 1; axis >= 0; count *= shape[axis--])
    strides[0][axis] = count;
  PixelChain chain;
  chain.state_ = std::make_shared<const State>(
      *std::move(program), sdk::StridedLoop(shape, strides), std::move(inputs), sums);
  return chain;
}

std::optional<PixelChain> PixelChain::ParseTail(const Problem& problem, size_t begin, size_t end,
                                                int64_t channel_axis) {
  if (begin == end) return PixelChain();
  const auto first = problem.operations.begin();
  const QuernDataType sums = problem.tensors[problem.operations[begin - 1].outputs[0]].data_type;
  if (sums != QUERN_INT32 && sums != QUERN_FLOAT32) return {};
  if (sums == QUERN_FLOAT32 && !std::ranges::all_of(std::span(first, end).subspan(begin), IsGentle))
    return {};
  return Parse(problem, begin, end, channel_axis);
}

std::optional<PixelChain> PixelChain::ParsePrologue(const Problem& problem, size_t end,
                                                    int64_t channel_axis) {
  return Parse(problem, 0, end, channel_axis);
}

bool PixelChain::HasContiguousChannels() const {
  return empty() || std::ranges::all_of(state_->inputs, [](const State::Input& input) {
           return input.channel_stride == 0 || input.channel_stride == 1;
         });
}

void PixelChain::Apply(const Call& call, sdk::Range pixels, sdk::Range channels, Rows sums,
                       Rows results) const {
  // The product that calls it may be flushing them.
  const sdk::KeepSubnormals keep;
  const State& state = *state_;
  ChainProgram::Operands operands;
  const auto run = [&](int64_t first, int64_t count) {
    operands[state.sums] = sums.At(first - pixels.begin, 0);
    operands[0] = results.At(first - pixels.begin, 0);
    state.program.Run(operands, count, channels.size());
  };
  if (state.inputs.empty()) return run(pixels.begin, pixels.size());
  state.pixels.ForEachRow(
      pixels.begin, pixels.end, [&](const sdk::StridedLoop::Offsets& at, int64_t count) {
        for (const auto& [i, bytes, channel_stride] : state.inputs) {
          std::byte* first = call.tensor<std::byte>(state.program.operands()[i]);
          operands[i] = {first + (at[i] + channels.begin * channel_stride) * bytes,
                         state.pixels.row().strides[i] * bytes, channel_stride == 0 ? 0 : bytes};
        }
        run(at[0], count);
      });
}

void PixelChain::Apply(const Call& call, int64_t first, std::span<float* const> pixels,
                       int64_t column, sdk::Range channels) const {
  for (int64_t begin = 0, end = 0; begin < std::ssize(pixels); begin = end) {
    end = begin + 1;
    const int64_t stride = end < std::ssize(pixels) ? pixels[end] - pixels[begin] : 0;
    while (end < std::ssize(pixels) && pixels[end] - pixels[end - 1] == stride) ++end;
    const Rows rows = Rows::Of(pixels[begin] + column, stride);
    Apply(call, {first + begin, first + end}, channels, rows, rows);
  }
}

}  // namespace quern::cpu
