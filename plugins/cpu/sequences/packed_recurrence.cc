// Each step multiplies the states of the samples that have not ended by packed weights, a panel of
// units at a time, and updates those units while their sums are in the first-level cache.
#include <cmath>

#include "plugins/cpu/common/packed_kernel.h"
#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/copy/transpose.h"
#include "plugins/cpu/gemm/tile.h"
#include "plugins/cpu/sequences/cells.h"
#include "plugins/cpu/sequences/recurrent_steps.h"
#include "plugins/sdk/subnormals.h"

namespace quern::cpu::recurrent_steps {
namespace {

constexpr int64_t kBlockSamples = 24;

struct Phase {
  CellPhase phase;
  int64_t first_gate, end_gate;
};

std::vector<Phase> PhasesOf(const std::string& cell) {
  if (cell == "RNN") return {{CellPhase::kRnn, 0, 1}};
  if (cell == "LSTM") return {{CellPhase::kLstm, 0, 4}};
  if (cell == "GRU") return {{CellPhase::kGruGates, 0, 2}, {CellPhase::kGruCandidate, 2, 3}};
  return {{CellPhase::kLinearGru, 0, 3}};
}

CellSettings SettingsOf(const sdk::Operation& operation) {
  const auto activation = [&](const std::string& key) {
    using enum CellSettings::Activation;
    const std::string& name = operation.Text(key);
    return name == "SIGMOID" ? kSigmoid : name == "TANH" ? kTanh : kRelu;
  };
  const auto clip = static_cast<float>(operation.Floats("clip")[0]);
  return {activation("gate_activation"), activation("activation"), activation("output_activation"),
          clip > 0 ? clip : INFINITY};
}

// On odd steps each worker takes its share of the tasks backwards. It then starts with the weights
// that it read last, which are still in its cache even if they do not all fit there.
int64_t Zigzag(int64_t task, int64_t tasks, int64_t workers, int64_t step) {
  const int64_t worker = task * workers / tasks;
  return step % 2 == 0
             ? task
             : CeilDiv(tasks * worker, workers) + CeilDiv(tasks * (worker + 1), workers) - 1 - task;
}

class PackedStepsKernel : public PackedKernel {
 public:
  PackedStepsKernel(const Problem& problem, const Tile& tile)
      : tensors_(problem.tensors),
        first_output_(static_cast<int64_t>(problem.input_count)),
        phases_(PhasesOf(problem.operations[0].Text("cell"))),
        settings_(SettingsOf(problem.operations[0])),
        tile_(tile),
        workers_(problem.workers),
        steps_(problem.output().shape[0]),
        batch_(problem.output().shape[1]),
        size_(problem.output().shape[2]),
        gates_(phases_.back().end_gate),
        panels_(CeilDiv(size_, tile.columns)),
        reverse_(problem.operations[0].Int("reverse") != 0),
        shares_units_(ShouldShareUnits(problem.workers)),
        blocks_(CeilDiv(batch_, kBlockSamples)) {
    if (!shares_units_) blocks_ = std::min(batch_, RoundUp(blocks_, problem.workers));
    lengths_ = scratch_.Add<int64_t>(batch_);
    bias_ = scratch_.Add<float>(gates_ * size_);
    peepholes_ = scratch_.Add<float>(3 * size_);
    states_ = scratch_.Add<float>(batch_ * 3 * state_floats());
    sums_ = scratch_.Add<float>(problem.workers * sum_floats());
  }

  int64_t packed_bytes() const { return PanelOffset(panels_, 0) * int64_t{sizeof(float)}; }
  int64_t workspace_bytes() const { return scratch_.bytes(); }

 private:
  // What one run works with.
  struct Operands {
    const Call& call;
    const float* weights;
    std::byte* workspace;
    const int64_t* lengths;
    const float* peepholes;
  };

  bool is_lstm() const { return gates_ == 4; }
  int64_t state_floats() const { return RoundUp(size_, 16); }
  int64_t sum_floats() const { return kBlockSamples * CellUpdate::kMostGates * tile_.columns; }
  int64_t PanelOffset(int64_t panel, int64_t gate) const {
    return (panel * gates_ + gate) * size_ * tile_.columns;
  }

  // Threads that share out the units meet after every step, but each keeps only its own weights in
  // its cache. Those that share out the samples never meet. The tuner cannot tell which is better,
  // since its lengths are zeros. Both give the same bits.
  bool ShouldShareUnits(int64_t workers) const {
    constexpr int64_t kWorthMeeting = 192 << 10, kFitsCache = 512 << 10;
    if (workers == 1 || panels_ == 1) return false;
    return packed_bytes() > (batch_ >= 4 * workers ? kFitsCache : kWorthMeeting);
  }

  void PackInto(const Call& call, std::byte* packed) const override {
    const int64_t stride = tensors_[kWeights].strides[0];
    call.ParallelFor(panels_ * gates_, [&](int64_t task, int64_t) {
      const int64_t first = task / gates_ * tile_.columns, gate = task % gates_,
                    units = std::min(tile_.columns, size_ - first);
      float* panel = reinterpret_cast<float*>(packed) + PanelOffset(0, task);
      if (units < tile_.columns) std::fill_n(panel, PanelOffset(0, 1), 0.0F);
      Transpose(call.tensor(kWeights) + (gate * size_ + first) * stride, stride, units, size_,
                panel, tile_.columns);
    });
  }

  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override {
    const Operands operands = Prepare(call, packed, workspace);
    if (!shares_units_) {
      return sdk::ParallelForProducts(
          call, blocks_, [&](int64_t block, int64_t worker) { RunBlock(operands, block, worker); });
    }
    for (int64_t n = 0; n < batch_; ++n) Start(operands, n);
    const int64_t longest = *std::max_element(operands.lengths, operands.lengths + batch_);
    for (int64_t step = 0; step < longest; ++step) {
      for (const Phase& phase : phases_) {
        sdk::ParallelForProducts(call, panels_ * blocks_, [&](int64_t task, int64_t worker) {
          const int64_t own = Zigzag(task, panels_ * blocks_, workers_, step);
          Advance(operands, step, phase, own / blocks_, own % blocks_, worker);
        });
      }
    }
    call.ParallelFor(batch_, [&](int64_t n, int64_t) { Finish(operands, n); });
  }

  // Block b has the samples b, b + blocks_ and so on, which evens out sorted lengths.
  void RunBlock(const Operands& operands, int64_t block, int64_t worker) const {
    int64_t longest = 0;
    for (int64_t n = block; n < batch_; n += blocks_) {
      Start(operands, n);
      longest = std::max(longest, operands.lengths[n]);
    }
    for (int64_t step = 0; step < longest && !operands.call.IsAbandoned(); ++step) {
      for (const Phase& phase : phases_) {
        for (int64_t panel = 0; panel < panels_; ++panel)
          Advance(operands, step, phase, Zigzag(panel, panels_, 1, step), block, worker);
      }
    }
    for (int64_t n = block; n < batch_; n += blocks_) Finish(operands, n);
  }

  // The small inputs may have any strides, since absent ones are broadcast zeros.
  void CopyRow(const Call& call, int64_t input, int64_t row, float* to) const {
    const sdk::Tensor& tensor = tensors_[input];
    const float* from = call.tensor(input) + row * tensor.strides[0];
    const int64_t count = tensor.shape.back(), step = tensor.strides.back();
    if (step == 1) {
      std::copy_n(from, count, to);
    } else {
      for (int64_t i = 0; i < count; ++i) to[i] = from[i * step];
    }
  }

  Operands Prepare(const Call& call, const std::byte* packed, std::byte* workspace) const {
    int64_t* lengths = lengths_.In(workspace);
    for (int64_t n = 0; n < batch_; ++n) {
      lengths[n] =
          CheckedLength(call.tensor<int64_t>(kLengths)[n * tensors_[kLengths].strides[0]], steps_);
    }
    CopyRow(call, kBias, 0, bias_.In(workspace));
    float* peepholes = peepholes_.In(workspace);
    for (int64_t row = 0; is_lstm() && row < 3; ++row)
      CopyRow(call, kPeepholes, row, peepholes + row * size_);
    const bool peeps =
        is_lstm() && std::any_of(peepholes, peepholes + 3 * size_, [](float x) { return x != 0; });
    return {call, reinterpret_cast<const float*>(packed), workspace, lengths,
            peeps ? peepholes : nullptr};
  }

  // A sample has three: its initial state, its memory and its reset state.
  float* State(const Operands& operands, int64_t n, int64_t which) const {
    return states_.In(operands.workspace) + (n * 3 + which) * state_floats();
  }
  float* RowAt(const Operands& operands, int64_t tensor, int64_t time, int64_t n) const {
    const Dims& strides = tensors_[tensor].strides;
    return operands.call.tensor(tensor) + time * strides[0] + n * strides[1];
  }
  int64_t TimeOf(int64_t step, int64_t length) const { return reverse_ ? length - 1 - step : step; }

  void Start(const Operands& operands, int64_t n) const {
    for (int64_t i = 0; i < (is_lstm() ? 2 : 1); ++i)
      CopyRow(operands.call, kInitialStates + i, n, State(operands, n, i));
  }

  void Advance(const Operands& operands, int64_t step, const Phase& phase, int64_t panel,
               int64_t block, int64_t worker) const {
    CellSample samples[kBlockSamples];
    const float *inputs[kBlockSamples], *addends[kBlockSamples];
    float* outputs[kBlockSamples];
    int64_t count = 0;
    for (int64_t n = block; n < batch_; n += blocks_) {
      const int64_t length = operands.lengths[n], time = TimeOf(step, length);
      if (step >= length) continue;
      const CellSample& sample = samples[count] = {
          RowAt(operands, kInput, time, n),
          step == 0 ? State(operands, n, 0)
                    : RowAt(operands, first_output_, TimeOf(step - 1, length), n),
          RowAt(operands, first_output_, time, n), State(operands, n, 1), State(operands, n, 2)};
      inputs[count++] = phase.phase == CellPhase::kGruCandidate ? sample.reset : sample.previous;
    }
    if (count == 0) return;
    const int64_t first = panel * tile_.columns, units = std::min(tile_.columns, size_ - first);
    float* sums = sums_.In(operands.workspace) + worker * sum_floats();
    for (int64_t gate = phase.first_gate; gate < phase.end_gate; ++gate) {
      for (int64_t i = 0; i < count; ++i) {
        addends[i] = samples[i].given + gate * size_ + first;
        outputs[i] = sums + (i * CellUpdate::kMostGates + gate) * tile_.columns;
        // Whole vectors of sums are read, so those beyond the last unit must be tame.
        std::fill(outputs[i] + units, outputs[i] + tile_.columns, 0.0F);
      }
      const float* weights = operands.weights + PanelOffset(panel, gate);
      const bool is_last = panel + 1 == panels_ && gate + 1 == gates_;
      tile_.multiply(
          {.rows = count,
           .inputs = inputs,
           .input_offset = 0,
           .taps = 1,
           .depth = size_,
           .weights = weights,
           .next_weights = is_last ? weights : weights + PanelOffset(0, 1),
           .column = 0,
           .columns = units,
           .bias = bias_.In(operands.workspace) + gate * size_ + first,
           .addends = phase.phase == CellPhase::kLinearGru && gate == 2 ? nullptr : addends,
           .outputs = outputs,
           .prefetches_rows = true});
    }
    UpdateCells({phase.phase, settings_, std::span(samples, count), size_, first, units, sums,
                 tile_.columns, operands.peepholes});
  }

  void Finish(const Operands& operands, int64_t n) const {
    const int64_t length = operands.lengths[n];
    for (int64_t time = length; time < steps_; ++time)
      std::fill_n(RowAt(operands, first_output_, time, n), size_, 0.0F);
    for (int64_t i = 0; i < (is_lstm() ? 2 : 1); ++i) {
      const int64_t output = first_output_ + 1 + i;
      float* last = operands.call.tensor(output) + n * tensors_[output].strides[0];
      if (length == 0) {
        std::fill_n(last, size_, 0.0F);
        continue;
      }
      std::copy_n(i == 0 ? RowAt(operands, first_output_, TimeOf(length - 1, length), n)
                         : State(operands, n, 1),
                  size_, last);
    }
  }

  const std::vector<sdk::Tensor> tensors_;
  const int64_t first_output_;
  const std::vector<Phase> phases_;
  const CellSettings settings_;
  const Tile tile_;
  const int64_t workers_, steps_, batch_, size_, gates_, panels_;
  const bool reverse_, shares_units_;
  int64_t blocks_;
  ScratchLayout scratch_;
  Region<int64_t> lengths_;
  Region<float> bias_, peepholes_, states_, sums_;
};

// Several tiles of samples read each panel, which should then fit the first-level cache.
Tile ChooseTile(const sdk::Tensor& sequence) {
  constexpr int64_t kPanelFloats = 8 << 10, kNarrowColumns = 32;
  const int64_t batch = sequence.shape[1], size = sequence.shape[2];
  if (const Tile wide = OneRowTile(); batch == 1 && size >= 2 * wide.columns) return wide;
  const Tile best = TilesFor(size)[0];
  return batch > best.rows && size * best.columns > kPanelFloats ? TilesFor(kNarrowColumns)[0]
                                                                 : best;
}

bool HasContiguousRows(const Problem& problem) {
  const auto has_them = [](const sdk::Tensor& tensor) {
    return tensor.elements() == 0 || tensor.IsContiguousAlong(tensor.rank() - 1);
  };
  return has_them(problem.tensors[kInput]) && has_them(problem.tensors[kWeights]) &&
         std::ranges::all_of(std::span(problem.tensors).subspan(problem.input_count), has_them);
}

}  // namespace
}  // namespace quern::cpu::recurrent_steps

namespace quern::cpu {

void PackedRecurrence(const Problem& problem, Candidates& candidates) {
  if (recurrent_steps::Find(problem) == nullptr || problem.output().data_type != QUERN_FLOAT32)
    return;
  const Tile tile = recurrent_steps::ChooseTile(problem.output());
  const recurrent_steps::PackedStepsKernel kernel(problem, tile);
  candidates.push_back({.name = "packed",
                        .category = QUERN_CATEGORY_MATMUL,
                        .unusable_reason = recurrent_steps::HasContiguousRows(problem)
                                               ? ""
                                               : "needs contiguous rows",
                        .workspace_bytes = kernel.workspace_bytes(),
                        .create = sdk::Factory<recurrent_steps::PackedStepsKernel>(kernel)});
  PackedKernel::Declare(candidates.back(), problem, recurrent_steps::kWeights,
                        kernel.packed_bytes(), std::format("recurrence panels={}", tile.columns));
}

}  // namespace quern::cpu
