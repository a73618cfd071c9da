#include <cmath>

#include "plugins/cpu/attention/attention.h"
#include "plugins/cpu/common/dot.h"

namespace quern::cpu {
namespace {

class NaiveAttentionKernel : public sdk::Kernel {
 public:
  explicit NaiveAttentionKernel(Attention attention)
      : p_(std::move(attention)), codec_(p_.output.tensor) {}

  void Run(const Call& call) const override {
    call.ParallelFor(p_.batch * p_.rows, [&](int64_t task, int64_t worker) {
      Attend(call, task / p_.rows, task % p_.rows,
             reinterpret_cast<double*>(call.workspace()) + worker * p_.positions);
    });
  }

 private:
  void Attend(const Call& call, int64_t matrix, int64_t row, double* weights) const {
    double most = -INFINITY, sum = 0;
    for (int64_t i = 0; i < p_.positions; ++i) {
      weights[i] = p_.scale * Dot(p_.depth,
                                  {codec_, call.tensor(Attention::kQueries),
                                   p_.queries.Offset(matrix, row, 0), p_.queries.column_stride},
                                  {codec_, call.tensor(Attention::kKeys),
                                   p_.keys.Offset(matrix, 0, i), p_.keys.row_stride});
      if (p_.mask_index >= 0) {
        weights[i] += codec_.Real(call.tensor(p_.mask_index), p_.mask.Offset(matrix, row, i));
        // In float32 a mask such as -1e9 swallows the score, which decides a wholly masked row.
        if (codec_.type() != QUERN_FLOAT64) weights[i] = static_cast<float>(weights[i]);
      }
      most = std::fmax(most, weights[i]);
    }
    for (int64_t i = 0; i < p_.positions; ++i) sum += weights[i] = std::exp(weights[i] - most);
    for (int64_t i = 0; i < p_.positions; ++i)
      weights[i] = p_.zeroes_nan && std::isnan(sum) ? 0 : weights[i] / sum;
    for (int64_t column = 0; column < p_.width; ++column) {
      const int64_t first = p_.values.Offset(matrix, 0, column);
      double value = 0;
      for (int64_t i = 0; i < p_.positions; ++i)
        value += weights[i] *
                 codec_.Real(call.tensor(Attention::kValues), first + i * p_.values.row_stride);
      codec_.StoreReal(call.tensor(p_.output_index), p_.output.Offset(matrix, row, column), value);
    }
  }

  const Attention p_;
  const Codec codec_;
};

}  // namespace

void NaiveAttention(const Problem& problem, Candidates& candidates) {
  const std::optional<Attention> attention = Attention::Parse(problem);
  if (!attention) return;
  candidates.push_back(Naive<NaiveAttentionKernel>(*attention));
  candidates.back().workspace_bytes =
      problem.workers * attention->positions * int64_t{sizeof(double)};
}

}  // namespace quern::cpu
