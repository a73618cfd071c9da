// FindWhere and NonZero count first, and then ask the host for an output of that size.
#include <cmath>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/codec.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {
namespace {

using Comparison = bool (*)(double difference, double tolerance);

class Search : public sdk::Kernel {
 public:
  Search(const sdk::Tensor& mask, Comparison comparison, double value, double tolerance)
      : shape_(mask.shape),
        loop_(sdk::StridedLoop::InRowMajorOrder(mask)),
        codec_(mask),
        comparison_(comparison),
        value_(value),
        tolerance_(tolerance) {}

 protected:
  // Calls body(index) with the row-major index of each match.
  template <typename Body>
  void ForEachMatch(const Call& call, Body body) const {
    loop_.ForEachElement([&](const sdk::StridedLoop::Offsets& at) {
      const long double element = codec_.Exact(call.tensor(0), at[1]);
      const double difference = element == value_ ? 0 : static_cast<double>(element - value_);
      if (comparison_(difference, tolerance_)) body(at[0]);
    });
  }
  int64_t Count(const Call& call) const {
    int64_t count = 0;
    ForEachMatch(call, [&](int64_t) { ++count; });
    return count;
  }

  const Dims shape_;

 private:
  const sdk::StridedLoop loop_;
  const Codec codec_;
  const Comparison comparison_;
  const double value_, tolerance_;
};

class FindWhere : public Search {
 public:
  using Search::Search;

  void Run(const Call& call) const override {
    auto* indices = call.AllocateOutput<int32_t>(std::array{Count(call)});
    ForEachMatch(call, [&](int64_t index) { *indices++ = static_cast<int32_t>(index); });
  }
};

class NonZero : public Search {
 public:
  using Search::Search;

  void Run(const Call& call) const override {
    const int64_t rank = std::ssize(shape_), count = Count(call);
    auto* column = call.AllocateOutput<int64_t>(std::array{rank, count});
    ForEachMatch(call, [&](int64_t index) {
      for (int64_t axis = rank - 1; axis >= 0; index /= shape_[axis--])
        column[axis * count] = index % shape_[axis];
      ++column;
    });
  }
};

bool Equal(double difference, double tolerance) {
  return difference == 0 || std::abs(difference) < tolerance;
}
bool Unequal(double difference, double tolerance) { return !Equal(difference, tolerance); }

}  // namespace

void NaiveFindWhere(const Problem& problem, Candidates& candidates) {
  const sdk::Operation* operation = problem.Single("FindWhere", {"mode", "tolerance", "value"});
  if (operation == nullptr) return;
  static constexpr std::pair<std::string_view, Comparison> kComparisons[] = {
      {"EQ", Equal},
      {"NEQ", Unequal},
      {"LT", [](double difference, double) { return difference < 0; }},
      {"LEQ", [](double difference, double) { return difference <= 0; }},
      {"GT", [](double difference, double) { return difference > 0; }},
      {"GEQ", [](double difference, double) { return difference >= 0; }},
  };
  // A float mask is compared in its own type, in which 0.1 is not the double 0.1.
  const sdk::Tensor& mask = problem.tensors[0];
  double value = operation->Floats("value")[0], tolerance = operation->Floats("tolerance")[0];
  if (mask.data_type == QUERN_FLOAT32) tolerance = static_cast<float>(tolerance);
  if (mask.is_float()) {
    Codec(mask).StoreReal(&value, 0, value);
    value = Codec(mask).Real(&value, 0);
  }
  for (const auto& [mode, comparison] : kComparisons) {
    if (mode != operation->Text("mode")) continue;
    candidates.push_back(Naive<FindWhere>(mask, comparison, value, tolerance));
  }
}

void NaiveNonZero(const Problem& problem, Candidates& candidates) {
  if (problem.Single("NonZero", {}) != nullptr)
    candidates.push_back(Naive<NonZero>(problem.tensors[0], Comparison{Unequal}, 0.0, 0.0));
}

}  // namespace quern::cpu
