// The chances of classes, from those of their duels. This is the second method of Wu, Lin and Weng,
// "Probability Estimates for Multi-class Classification by Pairwise Coupling" (2004). It stops
// where LIBSVM and ONNX Runtime do, which is too early for the answer not to depend on it.
#include <cmath>

#include "plugins/cpu/common/dense.h"

namespace quern::cpu {
namespace {

class CouplePairsKernel : public sdk::Kernel {
 public:
  explicit CouplePairsKernel(const Problem& problem)
      : rows_(problem.output().shape[0]), classes_(problem.output().shape[1]) {}

  static int64_t ScratchCount(int64_t classes) { return RoundUp(classes * (classes + 2), 8); }

  void Run(const Call& call) const override {
    constexpr int64_t kGrain = 16;
    call.ParallelFor(CeilDiv(rows_, kGrain), [&](int64_t task, int64_t worker) {
      double* form = reinterpret_cast<double*>(call.workspace()) + worker * ScratchCount(classes_);
      double* chances = form + classes_ * classes_;
      for (int64_t row = task * kGrain; row < std::min(rows_, (task + 1) * kGrain); ++row) {
        FillForm(call.tensor(0) + row * (classes_ * (classes_ - 1) / 2), form);
        Minimize(form, chances, chances + classes_);
        std::copy_n(chances, classes_, call.tensor(1) + row * classes_);
      }
    });
  }

 private:
  // The quadratic form that measures how far chances are from explaining the duels.
  void FillForm(const float* duels, double* form) const {
    constexpr float kLeastChance = 1e-7F;
    std::fill_n(form, classes_ * classes_, 0.0);
    for (int64_t i = 0; i < classes_; ++i) {
      for (int64_t j = i + 1; j < classes_; ++j) {
        const double win = std::clamp(*duels++, kLeastChance, 1 - kLeastChance), loss = 1 - win;
        form[i * classes_ + i] += loss * loss;
        form[j * classes_ + j] += win * win;
        form[i * classes_ + j] = form[j * classes_ + i] = -win * loss;
      }
    }
  }

  // At the minimum, the slope is the same for every class, and equals the form's value.
  void Minimize(const double* form, double* chances, double* slopes) const {
    constexpr int kMostRounds = 100;
    const double tolerance = 0.005 / static_cast<double>(classes_);
    std::fill_n(chances, classes_, 1 / static_cast<double>(classes_));
    for (int round = 0; round < kMostRounds; ++round) {
      double value = 0;
      for (int64_t i = 0; i < classes_; ++i) {
        slopes[i] = 0;
        for (int64_t j = 0; j < classes_; ++j) slopes[i] += form[i * classes_ + j] * chances[j];
        value += chances[i] * slopes[i];
      }
      const auto is_level = [&](double slope) { return std::abs(slope - value) < tolerance; };
      if (std::all_of(slopes, slopes + classes_, is_level)) return;
      for (int64_t i = 0; i < classes_; ++i) {
        const double* own = form + i * classes_;
        const double change = (value - slopes[i]) / own[i], shrinking = 1 / (1 + change);
        chances[i] += change;
        value = (value + change * (change * own[i] + 2 * slopes[i])) * shrinking * shrinking;
        for (int64_t j = 0; j < classes_; ++j) {
          slopes[j] = (slopes[j] + change * own[j]) * shrinking;
          chances[j] *= shrinking;
        }
      }
    }
  }

  const int64_t rows_, classes_;
};

}  // namespace

void NaiveCouplePairs(const Problem& problem, Candidates& candidates) {
  if (problem.Single("CouplePairs", {"classes"}) == nullptr) return;
  AddDenseNaive<CouplePairsKernel>(problem, candidates).workspace_bytes =
      problem.workers * CouplePairsKernel::ScratchCount(problem.output().shape[1]) *
      int64_t{sizeof(double)};
}

}  // namespace quern::cpu
