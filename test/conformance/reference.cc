#include "test/conformance/reference.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace quern::conformance {
namespace {

struct Call {
  const Attributes& attributes;
  std::vector<const Array*> inputs;
  Array& output;

  void Add(size_t position, double term) const {
    output.values[position] += term;
    output.magnitudes[position] += std::abs(term);
  }
};

Dims Spatial(const Dims& shape) { return {shape.begin() + 2, shape.end()}; }

// Moves `position` to where a window's tap lands. Returns whether that is inside `image`.
bool Land(const Attributes& attributes, const Dims& step, const Dims& tap, const Dims& image,
          Dims& position) {
  bool inside = true;
  for (size_t i = 0; i < tap.size(); ++i) {
    position[i + 2] = step[i + 2] * attributes.Ints("strides")[i] +
                      tap[i] * attributes.Ints("dilations")[i] - attributes.Ints("pads")[i];
    inside = inside && position[i + 2] >= 0 && position[i + 2] < image[i + 2];
  }
  return inside;
}

// Both directions join the same pairs of pixels: the window slides over `wide` at each of `narrow`.
void Convolve(const Call& call, bool transposed) {
  const Array &input = *call.inputs[0], &filter = *call.inputs[1];
  const Array &wide = transposed ? call.output : input, &narrow = transposed ? input : call.output;
  const int64_t per_group = filter.shape[0] / call.attributes.Int("groups");
  const bool flipped = call.attributes.Text("mode") == "CONVOLUTION";
  const Dims window = Spatial(filter.shape);
  const int64_t taps = ElementCount(window), plane = ElementCount(Spatial(wide.shape));
  ForEachIndex(narrow.shape, [&](const Dims& step) {
    const size_t narrow_at = narrow.Locate(step);
    Dims position = step;
    position[1] = step[1] / per_group * filter.shape[1];
    int64_t count = 0;
    ForEachIndex(window, [&](const Dims& tap) {
      const int64_t flat_tap = flipped ? taps - ++count : count++;
      if (!Land(call.attributes, step, tap, wide.shape, position)) return;
      const size_t first = wide.Locate(position);
      for (int64_t c = 0; c < filter.shape[1]; ++c) {
        const double weight = filter.values[(step[1] * filter.shape[1] + c) * taps + flat_tap];
        const size_t wide_at = first + c * plane;
        call.Add(transposed ? wide_at : narrow_at,
                 weight * input.values[transposed ? narrow_at : wide_at]);
      }
    });
  });
  if (call.inputs.size() < 3) return;
  ForEachIndex(call.output.shape, [&](const Dims& index) {
    call.Add(call.output.Locate(index), call.inputs[2]->values[index[1]]);
  });
}

void Pool(const Call& call) {
  const Array& input = *call.inputs[0];
  const Dims &window = call.attributes.Ints("window"), &pads = call.attributes.Ints("pads");
  const std::string& mode = call.attributes.Text("mode");
  ForEachIndex(call.output.shape, [&](const Dims& step) {
    double sum = 0, most = -INFINITY, inside = 0, padded = 0;
    Dims position = step;
    ForEachIndex(window, [&](const Dims& tap) {
      if (Land(call.attributes, step, tap, input.shape, position)) {
        sum += input[position];
        most = std::max(most, input[position]);
        ++inside;
      }
      bool within_padding = true;
      for (size_t i = 0; i < tap.size(); ++i) {
        within_padding &= position[i + 2] < input.shape[i + 2] + pads[tap.size() + i];
      }
      padded += within_padding ? 1 : 0;
    });
    const size_t at = call.output.Locate(step);
    call.output.values[at] = mode == "MAX" ? most : sum / (mode == "AVERAGE" ? inside : padded);
    call.output.magnitudes[at] = 1;
  });
}

void MatMul(const Call& call) {
  ForEachIndex(call.output.shape, [&](const Dims& index) {
    Dims left = index, right = index;
    const size_t at = call.output.Locate(index);
    for (int64_t k = 0; k < call.inputs[0]->shape.back(); ++k) {
      left.back() = right[right.size() - 2] = k;
      call.Add(at, (*call.inputs[0])[left] * (*call.inputs[1])[right]);
    }
  });
}

double Formula(const std::string& mode, const Floats& parameters, double x, double y, double z) {
  if (mode == "RELU") return x < 0 ? 0 : x;
  if (mode == "CLAMP")
    return std::isnan(x) ? x : std::fmin(std::fmax(x, parameters[0]), parameters[1]);
  if (mode == "SIGMOID") return 0.5 + 0.5 * std::tanh(x / 2);
  if (mode == "H_SWISH") return x <= -3 ? 0 : x >= 3 ? x : x * (x + 3) / 6;
  if (mode == "ADD") return x + y;
  if (mode == "SUB") return x - y;
  if (mode == "MUL") return x * y;
  if (mode == "TRUE_DIV") return x / y;
  if (mode == "MAX") return std::isunordered(x, y) ? NAN : std::max(x, y);
  if (mode == "MIN") return std::isunordered(x, y) ? NAN : std::min(x, y);
  if (mode == "FUSE_MUL_ADD3") return std::fma(x, y, z);
  std::abort();
}

void Elemwise(const Call& call) {
  ForEachIndex(call.output.shape, [&](const Dims& index) {
    const size_t at = call.output.Locate(index);
    double operands[3] = {};
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      operands[i] = (*call.inputs[i])[index];
      call.output.magnitudes[at] += call.inputs[i]->magnitudes[call.inputs[i]->Locate(index)];
    }
    call.Add(at, Formula(call.attributes.Text("mode"), call.attributes.FloatList("parameters"),
                         operands[0], operands[1], operands[2]));
  });
}

void Reduce(const Call& call) {
  const Array& input = *call.inputs[0];
  const std::string& mode = call.attributes.Text("mode");
  const double count =
      static_cast<double>(input.values.size()) / static_cast<double>(call.output.values.size());
  if (mode == "MAX") std::ranges::fill(call.output.values, -INFINITY);
  ForEachIndex(input.shape, [&](const Dims& index) {
    const size_t at = call.output.Locate(index);
    if (mode == "MAX") {
      call.output.values[at] = Formula(mode, {}, call.output.values[at], input[index], 0);
    } else {
      call.Add(at, mode == "MEAN" ? input[index] / count : input[index]);
    }
  });
}

void Softmax(const Call& call) {
  const Array& input = *call.inputs[0];
  const int64_t axis = call.attributes.Int("axis");
  ForEachIndex(input.shape, [&](const Dims& index) {
    double total = 0;
    Dims other = index;
    for (other[axis] = 0; other[axis] < input.shape[axis]; ++other[axis]) {
      total += std::exp(input[other] - input[index]);
    }
    call.Add(call.output.Locate(index), 1 / total);
  });
}

void BatchNormalization(const Call& call) {
  ForEachIndex(call.output.shape, [&](const Dims& index) {
    const auto statistic = [&](size_t input) { return call.inputs[input]->values[index[1]]; };
    const double scale = statistic(1) / std::sqrt(statistic(4) + call.attributes.Float("epsilon"));
    for (double term : {(*call.inputs[0])[index] * scale, -statistic(3) * scale, statistic(2)}) {
      call.Add(call.output.Locate(index), term);
    }
  });
}

void Gather(const Call& call) {
  const Array &data = *call.inputs[0], &indices = *call.inputs[1];
  const int64_t axis = call.attributes.Int("axis");
  ForEachIndex(call.output.shape, [&](const Dims& index) {
    Dims source = index;
    const auto first = source.begin() + axis, last = first + std::ssize(indices.shape);
    const auto chosen = static_cast<int64_t>(indices[Dims(first, last)]);
    source.insert(source.erase(first, last), (chosen + data.shape[axis]) % data.shape[axis]);
    call.output.values[call.output.Locate(index)] = data[source];
  });
}

}  // namespace

Array Evaluate(const Problem& problem, std::vector<Array> inputs) {
  static const std::map<std::string, void (*)(const Call&)> operators = {
      {"BatchNormalization", BatchNormalization},
      {"Convolution", [](const Call& call) { Convolve(call, false); }},
      {"ConvolutionBackwardData", [](const Call& call) { Convolve(call, true); }},
      {"Copy", [](const Call& call) { call.output.values = call.inputs[0]->values; }},
      {"Elemwise", Elemwise},
      {"Gather", Gather},
      {"MatMul", MatMul},
      {"Pooling", Pool},
      {"Reduce", Reduce},
      {"Softmax", Softmax},
  };
  std::vector<Array> tensors = std::move(inputs);
  for (size_t i = tensors.size(); i < problem.tensors.size(); ++i) {
    tensors.emplace_back(problem.tensors[i].layout.shape());
  }
  for (const Problem::Operation& operation : problem.operations) {
    Call call{operation.attributes, {}, tensors[operation.output]};
    for (uint32_t input : operation.inputs) call.inputs.push_back(&tensors[input]);
    operators.at(operation.op->name)(call);
  }
  return tensors[problem.input_count];
}

}  // namespace quern::conformance
