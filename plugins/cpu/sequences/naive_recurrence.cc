// The steps of an LSTM, a GRU or a plain RNN, whose inputs have already been multiplied. Gates are
// in ONNX's order.
#include <algorithm>
#include <numeric>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/elemwise/formulas.h"
#include "plugins/cpu/sequences/recurrent_steps.h"

namespace quern::cpu::recurrent_steps {
namespace {

// Those of one sample: the hidden state, the cell, the next hidden state, and a GRU's reset state.
constexpr int64_t kVectors = 4;

class RecurrenceKernel : public sdk::Kernel {
 public:
  explicit RecurrenceKernel(const Problem& problem)
      : tensors_(problem.tensors),
        codec_(problem.output()),
        cell_(problem.operations[0].Text("cell")),
        steps_(problem.tensors[kInput].shape[0]),
        batch_(problem.output().shape[1]),
        size_(problem.output().shape[2]),
        states_(cell_ == "LSTM" ? 2 : 1),
        first_output_(static_cast<int64_t>(problem.input_count)),
        reverse_(problem.operations[0].Int("reverse") != 0),
        clip_(problem.operations[0].Floats("clip")[0]),
        gate_(FindRealFormula(problem.operations[0].Text("gate_activation"), codec_)),
        activation_(FindRealFormula(problem.operations[0].Text("activation"), codec_)),
        output_activation_(
            FindRealFormula(problem.operations[0].Text("output_activation"), codec_)) {}

  void Run(const Call& call) const override {
    for (int64_t n = 0; n < batch_; ++n) CheckedLength(Length(call, n), steps_);
    call.ParallelFor(batch_, [&](int64_t n, int64_t worker) {
      RunSample(call, n, reinterpret_cast<double*>(call.workspace()) + worker * kVectors * size_);
    });
  }

 private:
  using Position = std::initializer_list<int64_t>;

  int64_t Offset(int64_t tensor, Position position) const {
    return std::inner_product(position.begin(), position.end(), tensors_[tensor].strides.begin(),
                              int64_t{0});
  }
  double Read(const Call& call, int64_t input, Position position) const {
    return codec_.Real(call.tensor(input), Offset(input, position));
  }
  void Write(const Call& call, int64_t output, Position position, double value) const {
    codec_.StoreReal(call.tensor(first_output_ + output), Offset(first_output_ + output, position),
                     value);
  }
  int64_t Length(const Call& call, int64_t n) const {
    return call.tensor<int64_t>(kLengths)[Offset(kLengths, {n})];
  }

  void RunSample(const Call& call, int64_t n, double* state) const {
    const int64_t length = Length(call, n);
    for (int64_t i = 0; i < states_ * size_; ++i)
      state[i] = Read(call, kInitialStates + i / size_, {n, i % size_});
    for (int64_t step = 0; step < steps_ && !call.IsAbandoned(); ++step) {
      const int64_t time = reverse_ && step < length ? length - 1 - step : step;
      if (step < length) Advance(call, time, n, state);
      for (int64_t i = 0; i < size_; ++i)
        Write(call, 0, {time, n, i}, step < length ? state[i] : 0);
    }
    for (int64_t i = 0; i < states_ * size_; ++i)
      Write(call, 1 + i / size_, {n, i % size_}, length > 0 ? state[i] : 0);
  }

  double Recurrent(const Call& call, int64_t row, const double* state) const {
    const Dims& strides = tensors_[kWeights].strides;
    double sum = Read(call, kBias, {row});
    for (int64_t i = 0; i < size_; ++i)
      sum += codec_.Real(call.tensor(kWeights), row * strides[0] + i * strides[1]) * state[i];
    return sum;
  }

  void Advance(const Call& call, int64_t time, int64_t n, double* hidden) const {
    double *cell = hidden + size_, *next = cell + size_, *reset = next + size_;
    const auto given = [&](int64_t row) { return Read(call, kInput, {time, n, row}); };
    const auto total = [&](int64_t gate, int64_t i) {
      return given(gate * size_ + i) + Recurrent(call, gate * size_ + i, hidden);
    };
    const auto apply = [&](RealFormula f, double x) {
      return f(clip_ > 0 ? std::clamp(x, -clip_, clip_) : x, 0, 0, 0);
    };
    const auto peep = [&](int64_t gate, int64_t i) {
      return Read(call, kPeepholes, {gate, i}) * cell[i];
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

  const std::vector<sdk::Tensor> tensors_;
  const Codec codec_;
  const std::string cell_;
  const int64_t steps_, batch_, size_, states_, first_output_;
  const bool reverse_;
  const double clip_;
  const RealFormula gate_, activation_, output_activation_;
};

}  // namespace
}  // namespace quern::cpu::recurrent_steps

namespace quern::cpu {

void NaiveRecurrence(const Problem& problem, Candidates& candidates) {
  if (recurrent_steps::Find(problem) == nullptr) return;
  candidates.emplace_back(Naive<recurrent_steps::RecurrenceKernel>(problem)).workspace_bytes =
      problem.workers * recurrent_steps::kVectors * problem.output().shape[2] *
      int64_t{sizeof(double)};
}

}  // namespace quern::cpu
