#include <cmath>

#include "plugins/cpu/attention/attention.h"
#include "plugins/cpu/common/dot.h"

namespace quern::cpu {
namespace {

class NaiveAttentionKernel : public sdk::Kernel {
 public:
  explicit NaiveAttentionKernel(Attention attention)
      : attention_(std::move(attention)), codec_(attention_.output.tensor) {}

  void Run(const Call& call) const override {
    call.ParallelFor(attention_.batch * attention_.rows, [&](int64_t task, int64_t worker) {
      Attend(call, task / attention_.rows, task % attention_.rows,
             reinterpret_cast<double*>(call.workspace()) + worker * attention_.positions);
    });
  }

 private:
  void Attend(const Call& call, int64_t matrix, int64_t row, double* weights) const {
    double most = -INFINITY, sum = 0;
    bool is_zero = attention_.zeroes_masked_rows;
    for (int64_t i = 0; i < attention_.positions; ++i) {
      weights[i] =
          attention_.scale *
          Dot(attention_.depth,
              {codec_, call.tensor(Attention::kQueries), attention_.queries.Offset(matrix, row, 0),
               attention_.queries.column_stride},
              {codec_, call.tensor(Attention::kKeys), attention_.keys.Offset(matrix, 0, i),
               attention_.keys.row_stride});
      if (attention_.mask_index >= 0) {
        const double term =
            codec_.Real(call.tensor(attention_.mask_index), attention_.mask.Offset(matrix, row, i));
        weights[i] += term;
        is_zero &= term == -INFINITY;
        // In float32 a mask such as -1e9 swallows the score, which decides a wholly masked row.
        if (codec_.type() != QUERN_FLOAT64) weights[i] = static_cast<float>(weights[i]);
      }
      most = std::fmax(most, weights[i]);
    }
    for (int64_t i = 0; i < attention_.positions; ++i)
      sum += weights[i] = std::exp(weights[i] - most);
    for (int64_t i = 0; i < attention_.positions; ++i)
      weights[i] = attention_.zeroes_nan && std::isnan(sum) ? 0 : weights[i] / sum;
    for (int64_t column = 0; column < attention_.width; ++column) {
      const int64_t first = attention_.values.Offset(matrix, 0, column);
      double value = 0;
      for (int64_t i = 0; i < attention_.positions; ++i)
        value += weights[i] * codec_.Real(call.tensor(Attention::kValues),
                                          first + i * attention_.values.row_stride);
      codec_.StoreReal(call.tensor(attention_.output_index),
                       attention_.output.Offset(matrix, row, column), is_zero ? 0 : value);
    }
  }

  const Attention attention_;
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
