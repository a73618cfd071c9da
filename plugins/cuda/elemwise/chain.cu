// A chain of Elemwise and PowC operations on floats, as one pass.
#include "plugins/sdk/chain.h"

#include "plugins/cuda/common/floats.cuh"
#include "plugins/cuda/common/indexing.h"
#include "plugins/cuda/elemwise/formulas.cuh"

namespace quern::cuda {
namespace {

constexpr int kMostLinks = 8, kMostOperands = sdk::StridedLoop::kMaxOperands;

struct Link {
  // A source is one of these, or else an input's operand in the loop.
  static constexpr int kParameter = -1, kPrevious = 0;

  Formula formula;
  int sources[4] = {kParameter, kParameter, kParameter, kParameter};
  float parameters[4] = {};
};

struct Links {
  int count = 0;
  Link links[kMostLinks];
};

// Empty unless each link reads only inputs and the link before.
std::optional<Links> Translate(const sdk::Chain& chain) {
  if (chain.links.size() > kMostLinks) return {};
  Links result;
  for (const sdk::Chain::Link& given : chain.links) {
    const auto* name = std::ranges::find(kFormulaNames, given.mode);
    if (name == std::end(kFormulaNames)) return {};
    Link link{static_cast<Formula>(name - kFormulaNames)};
    std::ranges::copy(given.parameters, &link.parameters[1]);
    for (size_t i = 0; i < given.inputs.size(); ++i) {
      const uint32_t tensor = given.inputs[i];
      const bool is_input = tensor < chain.input_count;
      if (!is_input && tensor != chain.links[result.count - 1].output) return {};
      link.sources[i] = is_input ? static_cast<int>(tensor) + 1 : Link::kPrevious;
    }
    result.links[result.count++] = link;
  }
  return result;
}

bool CanPack(const Problem& problem, const sdk::StridedLoop& loop) {
  bool packs = IsAlignedForPacks(problem.output()) && HasWholePacks(loop, 0, kPackLanes);
  for (size_t i = 0; i < problem.input_count; ++i) {
    packs = packs && (loop.row().strides[i + 1] == 0 || (IsAlignedForPacks(problem.tensors[i]) &&
                                                         HasWholePacks(loop, i + 1, kPackLanes)));
  }
  return packs;
}

template <typename T, int kLanes>
struct EvaluatePack {
  __device__ Floats<kLanes> Read(const Link& link, int i, int index,
                                 const Floats<kLanes>& previous) const {
    const int source = link.sources[i];
    if (source == Link::kPrevious) return previous;
    float value = link.parameters[i];
    if (source != Link::kParameter) {
      const T* from = operands[source] + walk.Offset(source, index);
      if (!walk.IsConstantAlongRows(source)) return Load<kLanes>(from);
      value = static_cast<float>(*from);
    }
    Floats<kLanes> same;
    for (float& lane : same) lane = value;
    return same;
  }

  __device__ void operator()(int index) const {
    Floats<kLanes> values{};
    for (int n = 0; n < chain.count; ++n) {
      const Link& link = chain.links[n];
      const Floats<kLanes> x = Read(link, 0, index, values), y = Read(link, 1, index, values),
                           z = Read(link, 2, index, values), w = Read(link, 3, index, values);
#pragma unroll
      for (int i = 0; i < kLanes; ++i) {
        // Rounded to its own type, as if unfused.
        values[i] =
            static_cast<float>(static_cast<T>(Evaluate(link.formula, x[i], y[i], z[i], w[i])));
      }
    }
    Store<kLanes>(values, operands[0] + walk.Offset(0, index));
  }

  Links chain;
  Walk<kMostOperands> walk;
  // The output, and then the inputs.
  T* operands[kMostOperands] = {};
};

}  // namespace

void Elemwise(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Chain> chain = sdk::Chain::Parse(problem);
  if (!chain || !IsAllFloat(problem)) return;
  const std::optional<Links> links = Translate(*chain);
  if (!links) return;
  const auto run = [links = *links, loop = chain->loop,
                    inputs = static_cast<int64_t>(problem.input_count),
                    type = problem.output().data_type,
                    packed = CanPack(problem, chain->loop)](const Call& call) {
    WithFloatPacks(type, packed, [&]<typename T, int kLanes>() {
      EvaluatePack<T, kLanes> body{
          links, Walk<kMostOperands>(loop, kLanes), {call.tensor<T>(inputs)}};
      for (int64_t i = 0; i < inputs; ++i) body.operands[i + 1] = call.tensor<T>(i);
      LaunchForEach(call, loop.elements() / kLanes, body);
    });
  };
  AddCandidate(candidates, "chain", run).overwritable_inputs = ~uint64_t{0};
}

}  // namespace quern::cuda
