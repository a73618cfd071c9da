// The steps of an LSTM, a GRU or a plain RNN, whose inputs have already been multiplied. Gates are
// in ONNX's order.
#include "plugins/cpu/common/dense.h"
#include "plugins/cpu/common/dot.h"
#include "plugins/cpu/elemwise/formulas.h"

namespace quern::cpu {
namespace {

enum RecurrenceInput { kInput, kWeights, kBias, kLengths, kInitialStates, kPeepholes = 6 };

// Those of one sample: the hidden state, the cell, the next hidden state, and a GRU's reset state.
constexpr int64_t kVectors = 4;

class RecurrenceKernel : public sdk::Kernel {
 public:
  explicit RecurrenceKernel(const Problem& problem)
      : codec_(problem.output()),
        cell_(problem.operations[0].Text("cell")),
        steps_(problem.tensors[kInput].shape[0]),
        batch_(problem.output().shape[1]),
        size_(problem.output().shape[2]),
        width_(problem.tensors[kInput].shape[2]),
        states_(cell_ == "LSTM" ? 2 : 1),
        first_output_(static_cast<int64_t>(problem.input_count)),
        reverse_(problem.operations[0].Int("reverse") != 0),
        clip_(problem.operations[0].Floats("clip")[0]),
        gate_(FindRealFormula(problem.operations[0].Text("gate_activation"), codec_)),
        activation_(FindRealFormula(problem.operations[0].Text("activation"), codec_)),
        output_activation_(
            FindRealFormula(problem.operations[0].Text("output_activation"), codec_)) {}

  void Run(const Call& call) const override {
    for (int64_t length : std::span(call.tensor<int64_t>(kLengths), batch_)) {
      if (length >= 0 && length <= steps_) continue;
      throw sdk::Error(QUERN_INVALID_ARGUMENT,
                       std::format("expected a length from 0 to {}, got {}", steps_, length));
    }
    call.ParallelFor(batch_, [&](int64_t n, int64_t worker) {
      RunSample(call, n, reinterpret_cast<double*>(call.workspace()) + worker * kVectors * size_);
    });
  }

 private:
  void RunSample(const Call& call, int64_t n, double* state) const {
    const int64_t length = call.tensor<int64_t>(kLengths)[n];
    const auto at = [&](int64_t row, int64_t i) { return (row * batch_ + n) * size_ + i; };
    for (int64_t i = 0; i < states_ * size_; ++i)
      state[i] = codec_.Real(call.tensor(kInitialStates + i / size_), at(0, i % size_));
    for (int64_t step = 0; step < steps_; ++step) {
      const int64_t time = reverse_ && step < length ? length - 1 - step : step;
      if (step < length) Advance(call, (time * batch_ + n) * width_, state);
      for (int64_t i = 0; i < size_; ++i)
        codec_.StoreReal(call.tensor(first_output_), at(time, i), step < length ? state[i] : 0);
    }
    for (int64_t i = 0; i < states_ * size_; ++i)
      codec_.StoreReal(call.tensor(first_output_ + 1 + i / size_), at(0, i % size_),
                       length > 0 ? state[i] : 0);
  }

  double Recurrent(const Call& call, int64_t row, const double* state) const {
    const auto sum = [&](auto weight) {
      // Four sums overlap.
      double parts[4] = {};
      for (int64_t i = 0; i < size_ / 4 * 4; i += 4) {
        for (int64_t lane = 0; lane < 4; ++lane) parts[lane] += weight(i + lane) * state[i + lane];
      }
      for (int64_t i = size_ / 4 * 4; i < size_; ++i) parts[0] += weight(i) * state[i];
      return codec_.Real(call.tensor(kBias), row) + (parts[0] + parts[1]) + (parts[2] + parts[3]);
    };
    const float* weights = call.tensor(kWeights);
    if (codec_.type() == QUERN_FLOAT32)
      return sum([own = weights + row * size_](int64_t i) { return own[i]; });
    return sum([&](int64_t i) { return codec_.Real(weights, row * size_ + i); });
  }

  void Advance(const Call& call, int64_t first_input, double* hidden) const {
    double *cell = hidden + size_, *next = cell + size_, *reset = next + size_;
    const auto given = [&](int64_t row) {
      return codec_.Real(call.tensor(kInput), first_input + row);
    };
    const auto total = [&](int64_t gate, int64_t i) {
      return given(gate * size_ + i) + Recurrent(call, gate * size_ + i, hidden);
    };
    const auto apply = [&](RealFormula f, double x) {
      return f(clip_ > 0 ? std::clamp(x, -clip_, clip_) : x, 0, 0, 0);
    };
    const auto peep = [&](int64_t gate, int64_t i) {
      return codec_.Real(call.tensor(kPeepholes), gate * size_ + i) * cell[i];
    };
    if (cell_ == "RNN") {
      for (int64_t i = 0; i < size_; ++i) next[i] = apply(activation_, total(0, i));
    } else if (cell_ == "LSTM") {
      for (int64_t i = 0; i < size_; ++i) {
        cell[i] = apply(gate_, total(2, i) + peep(2, i)) * cell[i] +
                  apply(gate_, total(0, i) + peep(0, i)) * apply(activation_, total(3, i));
        next[i] = apply(gate_, total(1, i) + peep(1, i)) * output_activation_(cell[i], 0, 0, 0);
      }
    } else {
      const bool resets_first = cell_ == "GRU";
      for (int64_t i = 0; i < size_; ++i)
        reset[i] = apply(gate_, total(1, i)) * (resets_first ? hidden[i] : 1);
      for (int64_t i = 0, row = 2 * size_; i < size_; ++i, ++row) {
        const double past =
            resets_first ? Recurrent(call, row, reset) : reset[i] * Recurrent(call, row, hidden);
        const double kept = apply(gate_, total(0, i));
        next[i] = (1 - kept) * apply(activation_, given(row) + past) + kept * hidden[i];
      }
    }
    std::copy_n(next, size_, hidden);
  }

  const Codec codec_;
  const std::string cell_;
  const int64_t steps_, batch_, size_, width_, states_, first_output_;
  const bool reverse_;
  const double clip_;
  const RealFormula gate_, activation_, output_activation_;
};

}  // namespace

void NaiveRecurrence(const Problem& problem, Candidates& candidates) {
  if (!problem.Single("RecurrentSteps", {"activation", "cell", "clip", "gate_activation",
                                         "output_activation", "reverse"}))
    return;
  AddDenseNaive<RecurrenceKernel>(problem, candidates).workspace_bytes =
      problem.workers * kVectors * problem.output().shape[2] * int64_t{sizeof(double)};
}

}  // namespace quern::cpu
