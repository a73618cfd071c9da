// Element-wise operations in any types as one pass: comparisons, selections, integer arithmetic
// and conversions. It is an interpreter, so chains of plain floats are left to a quicker kernel.
#include "plugins/cuda/common/indexing.h"
#include "plugins/cuda/elemwise/integer_formulas.cuh"
#include "plugins/sdk/chain.h"
#include "plugins/sdk/conversion.h"

namespace quern::cuda {
namespace {

struct Instruction {
  enum class Kind { kConversion, kSelection, kReal, kInteger };

  Kind kind = Kind::kConversion;
  int formula = 0;
  // Among the problem's tensors.
  int source_count = 0, sources[4] = {}, target = 0;
  float parameters[4] = {};
};

std::optional<Instruction> InstructionFor(const Problem& problem, const sdk::Operation& operation) {
  Instruction instruction{.source_count = static_cast<int>(operation.inputs.size()),
                          .target = static_cast<int>(operation.outputs[0])};
  if (const std::optional<sdk::Chain::Link> link = sdk::Chain::Link::Parse(operation)) {
    const bool is_real = Codec(problem.tensors[link->inputs[0]]).is_real();
    using Names = std::span<const std::string_view>;
    const Names names = is_real ? Names(kFormulaNames) : Names(kIntegerFormulaNames);
    const auto name = std::ranges::find(names, link->mode);
    if (name == names.end()) return {};
    instruction.kind = is_real ? Instruction::Kind::kReal : Instruction::Kind::kInteger;
    instruction.formula = static_cast<int>(name - names.begin());
    std::ranges::copy(link->parameters, &instruction.parameters[1]);
  } else if (operation.Is("Select", {})) {
    instruction.kind = Instruction::Kind::kSelection;
  } else if (!sdk::IsConversion(operation)) {
    return {};
  }
  std::ranges::copy(operation.inputs, instruction.sources);
  return instruction;
}

struct InterpretElement {
  static constexpr int kMostInstructions = 10, kMostOperands = sdk::StridedLoop::kMaxOperands,
                       kMostTensors = kMostInstructions + kMostOperands - 1;

  __device__ Cell Apply(const Instruction& own, const Cell* cells) const {
    const Codec &from = codecs[own.sources[0]], &to = codecs[own.target];
    const Cell x = cells[own.sources[0]], y = cells[own.sources[1]], z = cells[own.sources[2]],
               w = cells[own.sources[3]];
    if (own.kind == Instruction::Kind::kConversion) return to.Converted(from, x);
    if (own.kind == Instruction::Kind::kSelection) return x != 0 ? y : z;
    if (own.kind == Instruction::Kind::kInteger)
      return to.OfInteger(Evaluate(static_cast<IntegerFormula>(own.formula), from, x, y, z, w));
    const auto real = [&](int i, Cell cell) {
      return i < own.source_count ? from.Real(cell) : own.parameters[i];
    };
    return to.OfReal(Evaluate(static_cast<Formula>(own.formula), real(0, x), real(1, y), real(2, z),
                              real(3, w)));
  }

  __device__ void operator()(int index) const {
    Cell cells[kMostTensors];
    for (int i = 0; i < inputs; ++i)
      cells[i] = codecs[i].Load(tensors[i], walk.Offset(i + 1, index));
    for (int i = 0; i < length; ++i) cells[instructions[i].target] = Apply(instructions[i], cells);
    codecs[inputs].Store(tensors[inputs], walk.Offset(0, index), cells[inputs]);
  }

  Walk<kMostOperands> walk;
  int inputs, length = 0;
  Instruction instructions[kMostInstructions];
  Codec codecs[kMostTensors];
  void* tensors[kMostOperands] = {};
};

}  // namespace

void TypedChain(const Problem& problem, Candidates& candidates) {
  if (IsAllFloat(problem) || sdk::IsLoneConversion(problem) ||
      problem.operations.size() > InterpretElement::kMostInstructions ||
      problem.input_count >= InterpretElement::kMostOperands ||
      !std::ranges::all_of(problem.tensors, Codec::Knows)) {
    return;
  }
  std::vector<Instruction> instructions;
  for (const sdk::Operation& operation : problem.operations) {
    const std::optional<Instruction> instruction = InstructionFor(problem, operation);
    if (!instruction) return;
    instructions.push_back(*instruction);
  }
  const sdk::StridedLoop loop = sdk::StridedLoop::OverOutputAndInputs(problem);
  InterpretElement body{Walk<InterpretElement::kMostOperands>(loop),
                        static_cast<int>(problem.input_count),
                        static_cast<int>(instructions.size())};
  std::ranges::copy(instructions, body.instructions);
  for (size_t i = 0; i < problem.tensors.size(); ++i) body.codecs[i] = Codec(problem.tensors[i]);
  for (const sdk::Operation& operation : problem.operations) {
    const uint32_t target = operation.outputs[0];
    body.codecs[target] = Codec(problem.tensors[target], sdk::RoundsTiesAway(operation));
  }
  const auto run = [body, count = loop.elements()](const Call& call) {
    InterpretElement own = body;
    for (int i = 0; i <= own.inputs; ++i) own.tensors[i] = call.tensor(i);
    LaunchForEach(call, count, own);
  };
  AddCandidate(candidates, "typed_chain", run).overwritable_inputs = ~uint64_t{0};
}

}  // namespace quern::cuda
