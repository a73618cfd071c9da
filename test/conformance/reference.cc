#include "test/conformance/reference.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

namespace quern::conformance {
namespace {

// A sum of products may lose a subnormal factor or term. This magnitude allows for one.
constexpr double kFlushedMagnitude = 1e6 * std::numeric_limits<float>::min();

double FiniteMagnitude(double value) { return std::isfinite(value) ? std::abs(value) : 0; }

struct Call {
  const Attributes& attributes;
  std::vector<const Array*> inputs;
  Array& output;

  // A term's magnitude exceeds its size if it comes from an earlier operation's sum.
  void Add(size_t position, double term, double magnitude = 0) const {
    output.values[position] += term;
    output.magnitudes[position] += std::max(FiniteMagnitude(term), magnitude);
  }
  void AddProduct(size_t position, double x, double y, double magnitude = 0) const {
    Add(position, x * y, magnitude);
    output.magnitudes[position] +=
        kFlushedMagnitude * std::max({1.0, FiniteMagnitude(x), FiniteMagnitude(y)});
  }
};

double Formula(const std::string& mode, const Floats& parameters,
               const std::array<double, 4>& operands) {
  const auto [x, y, z, w] = operands;
  if (mode.starts_with("FUSE_ADD_")) return Formula(mode.substr(9), {}, {x + y});
  if (mode == "RELU") return x < 0 ? 0 : x;
  if (mode == "CLAMP")
    return std::isnan(x) ? x : std::fmin(std::fmax(x, parameters[0]), parameters[1]);
  if (mode == "NEGATE") return -x;
  if (mode == "ABS") return std::fabs(x);
  if (mode == "CEIL") return std::ceil(x);
  if (mode == "FLOOR") return std::floor(x);
  if (mode == "ROUND_EVEN") return std::isinf(x) ? x : x - std::remainder(x, 1);
  if (mode == "SQRT") return std::sqrt(x);
  if (mode == "EXP") return std::exp(x);
  if (mode == "LOG") return std::log(x);
  if (mode == "TANH") return std::tanh(x);
  if (mode == "ERF") return std::erf(x);
  if (mode == "GELU") return x / 2 * (1 + std::erf(x / std::sqrt(2)));
  if (mode == "SIGMOID") return 0.5 + 0.5 * std::tanh(x / 2);
  if (mode == "SILU") return x / (1 + std::exp(-x));
  if (mode == "H_SWISH") return x * (x <= -3 ? 0 : x >= 3 ? 1 : (x + 3) / 6);
  if (mode == "LT") return x < y ? 1 : 0;
  if (mode == "LEQ") return x <= y ? 1 : 0;
  if (mode == "EQ") return x == y ? 1 : 0;
  if (mode == "NOT") return 1 - x;
  if (mode == "AND") return std::min(x, y);
  if (mode == "OR") return std::max(x, y);
  if (mode == "ADD") return x + y;
  if (mode == "SUB") return x - y;
  if (mode == "MUL") return x * y;
  if (mode == "TRUE_DIV") return x / y;
  if (mode == "MAX") return std::isunordered(x, y) ? NAN : std::max(x, y);
  if (mode == "MIN") return std::isunordered(x, y) ? NAN : std::min(x, y);
  if (mode == "FUSE_MUL_ADD3") return std::fma(x, y, z);
  if (mode == "FUSE_MUL_ADD4") return x * y + z * w;
  std::abort();
}

Dims Spatial(const Dims& shape) { return {shape.begin() + 2, shape.end()}; }

class WindowSteps {
 public:
  explicit WindowSteps(const Attributes& attributes)
      : strides_(attributes.Ints("strides")),
        dilations_(attributes.Ints("dilations")),
        pads_(attributes.Ints("pads")) {}

  // Moves `position` to where a window's tap lands. Returns whether that is inside `image`.
  bool Land(const Dims& step, const Dims& tap, const Dims& image, Dims& position) const {
    bool inside = true;
    for (size_t i = 0; i < tap.size(); ++i) {
      position[i + 2] = step[i + 2] * strides_[i] + tap[i] * dilations_[i] - pads_[i];
      inside = inside && position[i + 2] >= 0 && position[i + 2] < image[i + 2];
    }
    return inside;
  }

 private:
  const Dims strides_, dilations_, pads_;
};

// Gathers what one output's entry in Array::window_magnitudes is made of.
class WindowMagnitude {
 public:
  void AddWeight(double weight) { weights_ += std::abs(weight); }
  void AddInput(double input) { largest_input_ = std::max(largest_input_, FiniteMagnitude(input)); }
  double value() const { return weights_ * largest_input_; }

 private:
  double weights_ = 0, largest_input_ = 0;
};

// Both directions join the same pairs of pixels: the window slides over `wide` at each of `narrow`.
void Convolve(const Call& call, bool transposed) {
  const Array &input = *call.inputs[0], &filter = *call.inputs[1];
  const Array &wide = transposed ? call.output : input, &narrow = transposed ? input : call.output;
  const int64_t per_group = filter.shape[0] / call.attributes.Int("groups");
  const bool flipped = call.attributes.Text("mode") == "CONVOLUTION";
  const Dims window = Spatial(filter.shape);
  const int64_t taps = ElementCount(window), plane = ElementCount(Spatial(wide.shape));
  const WindowSteps steps(call.attributes);
  ForEachIndex(narrow.shape, [&](const Dims& step) {
    const size_t narrow_at = narrow.Locate(step);
    Dims position = step;
    position[1] = step[1] / per_group * filter.shape[1];
    int64_t count = 0;
    WindowMagnitude own;
    const int64_t weights = filter.shape[1] * taps;
    for (double weight : std::span(filter.values).subspan(step[1] * weights, weights))
      own.AddWeight(weight);
    ForEachIndex(window, [&](const Dims& tap) {
      const int64_t flat_tap = flipped ? taps - ++count : count++;
      if (!steps.Land(step, tap, wide.shape, position)) return;
      const size_t first = wide.Locate(position);
      for (int64_t c = 0; c < filter.shape[1]; ++c) {
        const double weight = filter.values[(step[1] * filter.shape[1] + c) * taps + flat_tap] -
                              filter.type.zero_point();
        const size_t wide_at = first + c * plane;
        const size_t from = transposed ? narrow_at : wide_at;
        call.AddProduct(transposed ? wide_at : narrow_at, weight,
                        input.values[from] - input.type.zero_point(),
                        std::abs(weight) * input.magnitudes[from]);
        own.AddInput(input.values[from]);
      }
    });
    if (!transposed) call.output.window_magnitudes[narrow_at] = own.value();
  });
  if (call.inputs.size() < 3) return;
  ForEachIndex(call.output.shape, [&](const Dims& index) {
    call.Add(call.output.Locate(index), call.inputs[2]->values[index[1]]);
  });
}

float NearestStep(const Call& call, float units) {
  return call.attributes.Text("rounding") == "TIES_AWAY" ? std::round(units)
                                                         : std::nearbyint(units);
}

int8_t Requantize(const Call& call, const Dims& index, double sum) {
  // Volatile, so that each step is rounded to float32 on its own.
  const float output_scale = call.output.type.scale();
  const volatile float sum_scale = call.inputs[0]->type.scale() * call.inputs[1]->type.scale();
  volatile float t = sum_scale / output_scale * static_cast<float>(sum);
  for (const Array* term : std::span(call.inputs).subspan(2)) {
    const volatile float scaled =
        term->type.scale() / output_scale * static_cast<float>((*term)[index]);
    t = t + scaled;
  }
  const std::string& activation = call.attributes.Text("activation");
  if (activation == "RELU" && t < 0) t = 0;
  if (activation == "H_SWISH") {
    const volatile float x = t * output_scale;
    t = x * std::clamp(x + 3, 0.0F, 6.0F) / 6 / output_scale;
  }
  return static_cast<int8_t>(std::clamp(NearestStep(call, t), -128.0F, 127.0F));
}

void ConvolveEachSample(const Call& call) {
  const Array &input = *call.inputs[0], &filter = *call.inputs[1];
  const int64_t lanes = input.shape.size() == 5 ? 4 : 1;
  const WindowSteps steps(call.attributes);
  ForEachIndex(call.output.shape, [&](const Dims& index) {
    const size_t at = call.output.Locate(index);
    Dims weight = filter.shape, position = index;
    weight[0] = index[0];
    weight[1] = lanes == 1 ? index[1] : index[1] * 4 + index[4];
    WindowMagnitude own;
    ForEachIndex({filter.shape[3], filter.shape[4]}, [&](const Dims& tap) {
      const bool inside = steps.Land(index, tap, input.shape, position);
      std::ranges::copy(tap, weight.begin() + 3);
      for (int64_t c = 0; c < input.shape[1] * lanes; ++c) {
        position[1] = weight[2] = c / lanes;
        if (lanes == 4) position[4] = weight[5] = c % 4;
        own.AddWeight(filter[weight]);
        if (!inside) continue;
        call.AddProduct(at, input[position], filter[weight]);
        own.AddInput(input[position]);
      }
    });
    call.output.window_magnitudes[at] = own.value();
    double& value = call.output.values[at];
    if (lanes == 4) {
      value = Requantize(call, index, value);
      return;
    }
    for (const Array* term : std::span(call.inputs).subspan(2)) call.Add(at, (*term)[index]);
    if (const std::string& activation = call.attributes.Text("activation");
        activation != "IDENTITY") {
      value = Formula(activation, {}, {value});
    }
  });
}

void Pool(const Call& call) {
  const Array& input = *call.inputs[0];
  const Dims &window = call.attributes.Ints("window"), &pads = call.attributes.Ints("pads");
  const std::string& mode = call.attributes.Text("mode");
  const WindowSteps steps(call.attributes);
  ForEachIndex(call.output.shape, [&](const Dims& step) {
    double sum = 0, most = -INFINITY, inside = 0, padded = 0, magnitude = 0;
    Dims position = step;
    ForEachIndex(window, [&](const Dims& tap) {
      if (steps.Land(step, tap, input.shape, position)) {
        sum += input[position];
        most = Formula("MAX", {}, {most, input[position]});
        magnitude = std::max(magnitude, input.magnitudes[input.Locate(position)]);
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
    call.output.magnitudes[at] = magnitude;
  });
}

void MatMul(const Call& call) {
  ForEachIndex(call.output.shape, [&](const Dims& index) {
    Dims left = index, right = index;
    const size_t at = call.output.Locate(index);
    for (int64_t k = 0; k < call.inputs[0]->shape.back(); ++k) {
      left.back() = right[right.size() - 2] = k;
      call.AddProduct(at, ((*call.inputs[0])[left] - call.inputs[0]->type.zero_point()),
                      ((*call.inputs[1])[right] - call.inputs[1]->type.zero_point()));
    }
  });
}

void Elemwise(const Call& call) {
  ForEachIndex(call.output.shape, [&](const Dims& index) {
    const size_t at = call.output.Locate(index);
    std::array<double, 4> operands{};
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      const Array& input = *call.inputs[i];
      const size_t from = input.Locate(index);
      operands[i] = input.values[from];
      call.output.magnitudes[at] += input.magnitudes[from];
      call.output.window_magnitudes[at] += input.window_magnitudes[from];
    }
    call.Add(at, Formula(call.attributes.Text("mode"), call.attributes.FloatList("parameters"),
                         operands));
  });
}

void PowC(const Call& call) {
  for (size_t i = 0; i < call.output.values.size(); ++i) {
    call.Add(i, std::pow(call.inputs[0]->values[i], call.attributes.Float("exponent")));
  }
}

void TypeCvt(const Call& call) {
  const DataType from = call.inputs[0]->type, to = call.output.type;
  for (size_t i = 0; i < call.output.values.size(); ++i) {
    auto value = static_cast<float>(call.inputs[0]->values[i] - from.zero_point());
    if (from.quantized()) value *= from.scale();
    if (to.quantized()) {
      const float low = to.storage() == DataType::kInt8 ? -128 : 0;
      value = std::fmin(
          std::fmax(NearestStep(call, value / to.scale()) + static_cast<float>(to.zero_point()),
                    low),
          low + 255);
    }
    call.output.values[i] = IsFloat(to) ? Representable(to, value) : value;
  }
}

// With half-pixel coordinates. Nearest takes the lower of two equally near, and linear is a tent.
void Resize(const Call& call) {
  const Array& input = *call.inputs[0];
  const bool nearest = call.attributes.Text("mode") == "NEAREST";
  ForEachIndex(call.output.shape, [&](const Dims& index) {
    ForEachIndex(Spatial(input.shape), [&](const Dims& pixel) {
      Dims source = index;
      double weight = 1;
      for (size_t axis = 2; axis < index.size(); ++axis) {
        // In halves of a step of the finer grid, everything is an integer.
        const int64_t from = input.shape[axis], to = call.output.shape[axis], step = 2 * to;
        const int64_t center =
            std::clamp<int64_t>((2 * index[axis] + 1) * from - to, 0, (from - 1) * step);
        const int64_t distance = center - (source[axis] = pixel[axis - 2]) * step;
        weight *= nearest ? static_cast<double>(distance > -to && distance <= to)
                          : std::fmax(0, 1 - std::fabs(distance) / static_cast<double>(step));
      }
      if (weight != 0) call.Add(call.output.Locate(index), weight * input[source]);
    });
  });
}

void Reduce(const Call& call) {
  const Array& input = *call.inputs[0];
  const std::string& mode = call.attributes.Text("mode");
  const double count =
      static_cast<double>(input.values.size()) / static_cast<double>(call.output.values.size());
  const bool sums = mode != "MAX" && mode != "MIN" && mode != "PRODUCT";
  if (!sums)
    std::ranges::fill(call.output.values, mode == "PRODUCT" ? 1
                                          : mode == "MAX"   ? -INFINITY
                                                            : INFINITY);
  ForEachIndex(input.shape, [&](const Dims& index) {
    const size_t at = call.output.Locate(index);
    const double value = input[index];
    if (sums)
      return call.Add(at, mode == "MEAN"      ? value / count
                          : mode == "SUM_SQR" ? value * value
                                              : value);
    call.output.values[at] =
        Formula(mode == "PRODUCT" ? "MUL" : mode, {}, {call.output.values[at], value});
    call.output.magnitudes[at] = FiniteMagnitude(call.output.values[at]);
  });
}

void ToProbabilities(std::span<double> scores) {
  double most = -INFINITY, total = 0;
  for (double score : scores) most = std::fmax(most, score);
  for (double& score : scores) total += score = std::exp(score - most);
  for (double& score : scores) score /= total;
}

void Softmax(const Call& call) {
  const Array& input = *call.inputs[0];
  const int64_t axis = call.attributes.Int("axis");
  Dims lines = input.shape;
  std::vector<double> line(std::exchange(lines[axis], 1));
  ForEachIndex(lines, [&](Dims index) {
    for (index[axis] = 0; index[axis] < std::ssize(line); ++index[axis])
      line[index[axis]] = input[index];
    ToProbabilities(line);
    for (index[axis] = 0; index[axis] < std::ssize(line); ++index[axis])
      call.Add(call.output.Locate(index), line[index[axis]]);
  });
}

void BatchNormalization(const Call& call) {
  ForEachIndex(call.output.shape, [&](const Dims& index) {
    const auto statistic = [&](size_t input) { return call.inputs[input]->values[index[1]]; };
    const double scale = statistic(1) / std::sqrt(statistic(4) + call.attributes.Float("epsilon"));
    for (double term : {((*call.inputs[0])[index] - statistic(3)) * scale, statistic(2)}) {
      call.Add(call.output.Locate(index), term);
    }
  });
}

void LayerNormalization(const Call& call) {
  const std::vector<double>& input = call.inputs[0]->values;
  const int64_t count = call.output.shape.back();
  for (size_t first = 0; first < input.size(); first += count) {
    // Half the mean square of the differences between pairs is the variance.
    double mean = 0, variance = 0;
    for (int64_t i = 0; i < count; ++i) {
      mean += input[first + i] / static_cast<double>(count);
      for (int64_t j = 0; j < i; ++j)
        variance += std::pow((input[first + i] - input[first + j]) / static_cast<double>(count), 2);
    }
    for (int64_t i = 0; i < count; ++i) {
      const double scale = call.inputs.size() > 1 ? call.inputs[1]->values[i] : 1;
      call.Add(first + i,
               (input[first + i] - mean) / std::sqrt(variance + call.attributes.Float("epsilon")) *
                   scale,
               std::abs(scale));
      if (call.inputs.size() > 2) call.Add(first + i, call.inputs[2]->values[i]);
    }
  }
}

void Attention(const Call& call) {
  const Array& values = *call.inputs[2];
  Dims shape = call.output.shape;
  shape.back() = values.shape[values.shape.size() - 2];
  Array weights(shape);
  MatMul({call.attributes, call.inputs, weights});
  ForEachIndex(shape, [&](const Dims& index) {
    double& weight = weights.values[weights.Locate(index)];
    weight *= call.attributes.Float("scale");
    if (call.inputs.size() < 4) return;
    // In float32, a large mask swallows the score.
    const double mask = (*call.inputs[3])[index];
    weight = static_cast<float>(weight + mask) == mask ? mask : weight + mask;
  });
  for (size_t first = 0; first < weights.values.size(); first += shape.back()) {
    const std::span row = std::span(weights.values).subspan(first, shape.back());
    ToProbabilities(row);
    if (std::isnan(row[0]) && call.attributes.Text("nan_weights") == "ZERO")
      std::ranges::fill(row, 0);
  }
  MatMul({call.attributes, {&weights, &values}, call.output});
  // The scores' rounding errors scale the weights. Those scores are about 1.
  for (double& magnitude : call.output.magnitudes) magnitude *= 2;
}

void AddUpdate(const Call& call) {
  ForEachIndex(call.output.shape, [&](const Dims& index) {
    const auto input = [&](size_t i) { return (*call.inputs[i])[index]; };
    for (double term : {input(2) * input(0), input(3) * input(1), input(4)})
      call.Add(call.output.Locate(index), term);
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

double Representable(DataType type, double value) {
  if (type == DataType::kFloat16) return static_cast<double>(static_cast<_Float16>(value));
  if (type == DataType::kBfloat16)
    return std::bit_cast<float>((std::bit_cast<uint32_t>(static_cast<float>(value)) + 0x8000) &
                                ~0xFFFFU);
  return IsFloat(type) ? static_cast<float>(value) : std::round(value);
}

void Array::Set(size_t position, double value) {
  values[position] = Representable(type, value);
  magnitudes[position] = FiniteMagnitude(values[position]);
}

Array Evaluate(const Problem& problem, std::vector<Array> inputs) {
  static const std::map<std::string, void (*)(const Call&)> operators = {
      {"AddUpdate", AddUpdate},
      {"Attention", Attention},
      {"BatchConvBias", ConvolveEachSample},
      {"BatchNormalization", BatchNormalization},
      {"Convolution", [](const Call& call) { Convolve(call, false); }},
      {"ConvolutionBackwardData", [](const Call& call) { Convolve(call, true); }},
      {"Copy", [](const Call& call) { call.output.values = call.inputs[0]->values; }},
      {"Elemwise", Elemwise},
      {"Gather", Gather},
      {"LayerNormalization", LayerNormalization},
      {"MatMul", MatMul},
      {"MixedMatMul", MatMul},
      {"Pooling", Pool},
      {"PowC", PowC},
      {"Reduce", Reduce},
      {"Resize", Resize},
      {"Softmax", Softmax},
      {"TypeCvt", TypeCvt},
  };
  std::vector<Array> tensors = std::move(inputs);
  for (size_t i = tensors.size(); i < problem.tensors.size(); ++i) {
    tensors.emplace_back(problem.tensors[i].layout.shape());
  }
  for (size_t i = 0; i < tensors.size(); ++i) tensors[i].type = problem.tensors[i].data_type;
  for (const Problem::Operation& operation : problem.operations) {
    Call call{operation.attributes, {}, tensors[operation.outputs[0]]};
    for (uint32_t input : operation.inputs) call.inputs.push_back(&tensors[input]);
    operators.at(operation.op->name)(call);
    // The type overflows where the reference does not.
    for (double& value : call.output.values) {
      if (std::isinf(Representable(call.output.type, value))) value *= INFINITY;
    }
  }
  return tensors[problem.input_count];
}

}  // namespace quern::conformance
