// Takes a whole chain through a short stretch of each row at a time, so that what passes between
// its links stays in the first-level cache.
#include <cmath>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/elemwise/rows.h"
#include "plugins/sdk/chain.h"

namespace quern::cpu {
namespace {

class Kernel : public sdk::Kernel {
 public:
  Kernel(sdk::Chain chain, std::vector<ElemwiseRowFunction> functions)
      : chain_(std::move(chain)), functions_(std::move(functions)) {}

  void Run(const Call& call) const override {
    const int64_t stretch = functions_.size() == 1 ? chain_.loop.row().extent : kStretch;
    chain_.loop.ParallelRows(call, [&](const sdk::StridedLoop::Offsets& at, int64_t count) {
      for (int64_t done = 0; done < count; done += stretch)
        RunLinks(call, at, done, std::min(stretch, count - done));
    });
  }

 private:
  static constexpr int64_t kStretch = 256;

  void RunLinks(const Call& call, const sdk::StridedLoop::Offsets& at, int64_t first,
                int64_t count) const {
    const size_t inputs = chain_.input_count;
    alignas(64) float between[sdk::Chain::kMaxTensors][kStretch];
    const auto operand = [&](size_t i) { return i == inputs ? 0 : i + 1; };
    const auto stride = [&](size_t i) {
      return i > inputs ? 1 : chain_.loop.row().strides[operand(i)];
    };
    const auto start = [&](size_t i) {
      return i > inputs ? between[i] : call.tensor(i) + at[operand(i)] + first * stride(i);
    };
    for (size_t n = 0; n < functions_.size(); ++n) {
      const sdk::Chain::Link& link = chain_.links[n];
      ElemwiseRow row{.output = start(link.output),
                      .count = count,
                      .parameters = {static_cast<float>(link.parameters[0]),
                                     static_cast<float>(link.parameters[1])}};
      std::ranges::transform(link.inputs, row.inputs.begin(), start);
      std::ranges::transform(link.inputs, row.strides.begin(), stride);
      functions_[n](row);
    }
  }

  const sdk::Chain chain_;
  const std::vector<ElemwiseRowFunction> functions_;
};

ElemwiseRowFunction FindFunction(const sdk::Chain::Link& link) {
  if (link.mode != "POW_C") return FindElemwiseRowFunction(link.mode);
  // Longer products would drift, and overflow on the way.
  const double exponent = link.parameters[0];
  return exponent == std::round(exponent) && std::abs(exponent) <= 4
             ? FindElemwiseRowFunction("WHOLE_POWER")
             : nullptr;
}

}  // namespace

void VectorElemwise(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Chain> chain =
      problem.IsAll(QUERN_FLOAT32) ? sdk::Chain::Parse(problem) : std::nullopt;
  if (!chain) return;
  std::vector<ElemwiseRowFunction> functions;
  for (const sdk::Chain::Link& link : chain->links) {
    if (functions.emplace_back(FindFunction(link)) == nullptr) return;
  }
  candidates.push_back({
      .name = "vector",
      .unusable_reason =
          chain->loop.HasUnitRows() ? "" : "needs operands with the same innermost axis",
      .overwritable_inputs = ~uint64_t{0},
      .create = sdk::Factory<Kernel>(*chain, functions),
  });
}

}  // namespace quern::cpu
