// A task takes one strip of one head's state through all the tokens, so it stays in the first
// cache.
#include <array>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/linear_algebra/updates.h"
#include "plugins/sdk/subnormals.h"

namespace quern::cpu {
namespace {

void UpdateStatePlainly(const StateUpdate& update) {
  for (int64_t column = 0; column < kStateStrip; ++column) {
    const auto cell = [&](int64_t row) -> float& {
      return update.state[row * kStateStrip + column];
    };
    double recalled = 0;
    for (int64_t row = 0; row < update.depth; ++row) {
      cell(row) *= update.decay[row];
      recalled += double{cell(row)} * update.key[row];
    }
    const double value = update.value[column],
                 news = update.rate != nullptr ? *update.rate * (value - recalled) : value;
    for (int64_t row = 0; row < update.depth; ++row)
      cell(row) += static_cast<float>(update.key[row] * news);
  }
}

void ReadStatePlainly(const float* state, int64_t depth, StridedFloats query, float* output) {
  for (int64_t column = 0; column < kStateStrip; ++column) {
    double sum = 0;
    for (int64_t row = 0; row < depth; ++row)
      sum += double{state[row * kStateStrip + column]} * query[row];
    output[column] = static_cast<float>(sum);
  }
}

class LinearAttentionKernel : public sdk::Kernel {
 public:
  LinearAttentionKernel(const Problem& problem, bool is_naive)
      : tensors_(problem.tensors),
        output_(static_cast<int64_t>(problem.input_count)),
        update_(is_naive ? UpdateStatePlainly : UpdateState),
        read_(is_naive ? ReadStatePlainly : ReadState) {}

  void Run(const Call& call) const override {
    const Dims& shape = tensors_[kState].shape;
    const int64_t strips = CeilDiv(shape[3], kStateStrip);
    sdk::ParallelForProducts(call, shape[0] * shape[1] * strips, [&](int64_t task, int64_t worker) {
      RunStrip(call, task / strips / shape[1], task / strips % shape[1],
               task % strips * kStateStrip,
               reinterpret_cast<float*>(call.workspace()) + worker * shape[2] * kStateStrip);
    });
  }

 private:
  enum Operand { kQueries, kKeys, kValues, kState, kDecays, kRates };

  float* At(const Call& call, int64_t operand, std::initializer_list<int64_t> position) const {
    int64_t offset = 0;
    for (size_t axis = 0; const int64_t i : position)
      offset += i * tensors_[operand].strides[axis++];
    return call.tensor(operand) + offset;
  }
  int64_t LastStride(int64_t operand) const { return tensors_[operand].strides.back(); }

  static void CopyRow(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                      int64_t count) {
    if (from_stride == 1 && to_stride == 1) {
      std::copy_n(from, count, to);
    } else {
      for (int64_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
    }
  }

  void RunStrip(const Call& call, int64_t sample, int64_t head, int64_t first, float* state) const {
    const Dims& shape = tensors_[kQueries].shape;
    const int64_t depth = shape[4],
                  width = std::min(kStateStrip, tensors_[kState].shape[3] - first);
    if (width < kStateStrip) std::fill_n(state, depth * kStateStrip, 0.0F);
    for (int64_t row = 0; row < depth; ++row) {
      CopyRow(At(call, kState, {sample, head, row, first}), LastStride(kState),
              state + row * kStateStrip, 1, width);
    }
    std::array<float, kStateStrip> value{}, mixed{};
    for (int64_t token = 0; token < shape[1] && !call.IsAbandoned(); ++token) {
      const auto line = [&](Operand operand) {
        return StridedFloats{At(call, operand, {sample, token, head}), LastStride(operand)};
      };
      CopyRow(At(call, kValues, {sample, token, head, first}), LastStride(kValues), value.data(), 1,
              width);
      update_({state, depth, line(kKeys), line(kDecays), value.data(),
               output_ > kRates ? line(kRates).first : nullptr});
      for (int64_t member = 0; member < shape[3]; ++member) {
        read_(state, depth,
              {At(call, kQueries, {sample, token, head, member}), LastStride(kQueries)},
              mixed.data());
        CopyRow(mixed.data(), 1, At(call, output_, {sample, token, head, member, first}),
                LastStride(output_), width);
      }
    }
    for (int64_t row = 0; row < depth; ++row) {
      CopyRow(state + row * kStateStrip, 1, At(call, output_ + 1, {sample, head, row, first}),
              LastStride(output_ + 1), width);
    }
  }

  const std::vector<sdk::Tensor> tensors_;
  // The first output's number. The final state follows it.
  const int64_t output_;
  void (*const update_)(const StateUpdate&);
  void (*const read_)(const float*, int64_t, StridedFloats, float*);
};

}  // namespace

void LinearAttention(const Problem& problem, Candidates& candidates) {
  if (problem.Single("LinearAttention", {}) == nullptr) return;
  const int64_t bytes =
      problem.workers * problem.tensors[0].shape[4] * kStateStrip * int64_t{sizeof(float)};
  candidates.push_back({.name = "vector",
                        .workspace_bytes = bytes,
                        .create = sdk::Factory<LinearAttentionKernel>(problem, false)});
  candidates.emplace_back(Naive<LinearAttentionKernel>(problem, true)).workspace_bytes = bytes;
}

}  // namespace quern::cpu
