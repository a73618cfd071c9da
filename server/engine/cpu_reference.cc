#include "server/engine/cpu_reference.h"

#include <algorithm>

#include "graph/ir/errors.h"
#include "server/engine/tuning/selection.h"

namespace quern {
namespace {

// The NAIVE algorithm would take minutes on a large model, so the best of those that add up plain
// products stands in. The conformance suite holds them all to one float64 reference.
std::optional<Candidate> FindPlainAlgorithm(const Cpu& cpu, const Problem& problem) {
  const std::vector<Candidate> candidates =
      cpu.ListCandidates(problem, Device::Listing::kForHeuristic);
  for (const Candidate* candidate : Rank(candidates, {}).value_or(CandidateList())) {
    if (candidate->category != QUERN_CATEGORY_WINOGRAD &&
        !candidate->Is(QUERN_ALGORITHM_REDUCED_PRECISION)) {
      return *candidate;
    }
  }
  return std::nullopt;
}

absl::StatusOr<HostTensor> RunAlgorithm(Cpu& cpu, Priority priority, const Problem& problem,
                                        const Candidate& algorithm,
                                        std::span<const HostTensor> inputs) {
  MemoryBudget& memory = cpu.memory();
  ABSL_ASSIGN_OR_RETURN(const Kernel kernel, cpu.CreateKernel(problem, algorithm));
  ABSL_ASSIGN_OR_RETURN(HostTensor output, HostTensor::Allocate(memory, problem.output().data_type,
                                                                problem.output().layout));
  ABSL_ASSIGN_OR_RETURN(const Allocation packed,
                        memory.Allocate(algorithm.packed_bytes, "a check on the CPU"));
  ABSL_ASSIGN_OR_RETURN(const Allocation workspace,
                        memory.Allocate(algorithm.workspace_bytes, "a check on the CPU"));
  std::vector<void*> to_pack(inputs.size() + 1), to_run(inputs.size() + 1);
  for (size_t i = 0; i < inputs.size(); ++i)
    (algorithm.Packs(i) ? to_pack : to_run)[i] = inputs[i].Address();
  to_run.back() = output.Address();
  ABSL_RETURN_IF_ERROR(cpu.WithTurn(priority, [&](Turn& turn) -> absl::Status {
    if (algorithm.packed_bytes > 0) {
      ABSL_RETURN_IF_ERROR(kernel.Pack(turn.Call(to_pack.data(), packed.get(), nullptr, nullptr)));
    }
    return kernel.Run(turn.Call(to_run.data(), packed.get(), workspace.get(), nullptr));
  }));
  return output;
}

// With the axes in the same order in memory, which is the one that suits the problem.
Layout DenseLike(const Layout& layout) {
  AxisOrder order = RowMajor(std::ssize(layout.shape()));
  std::ranges::stable_sort(order, std::greater(),
                           [&](int64_t axis) { return layout.strides()[axis]; });
  return Layout::Dense(layout.shape(), order);
}

// For what the other device fuses and the CPU does not.
absl::StatusOr<HostTensor> RunOneByOne(Cpu& cpu, Priority priority, Problem problem,
                                       std::span<const HostTensor> inputs) {
  const Layout result_layout = problem.output().layout;
  for (Problem::Operand& inner : std::span(problem.tensors).subspan(problem.input_count + 1)) {
    if (inner.layout.shape() == result_layout.shape()) inner.layout = DenseLike(result_layout);
  }
  std::vector<std::optional<HostTensor>> values(inputs.begin(), inputs.end());
  values.resize(problem.tensors.size());
  for (const Problem::Operation& operation : problem.operations) {
    Problem part{.input_count = operation.inputs.size(), .operations = {operation}};
    std::vector<HostTensor> operands;
    for (uint32_t& input : part.operations[0].inputs) {
      operands.push_back(*values[input]);
      part.tensors.push_back(problem.tensors[input]);
      input = static_cast<uint32_t>(part.tensors.size() - 1);
    }
    part.operations[0].outputs = {static_cast<uint32_t>(part.input_count)};
    part.tensors.push_back(problem.tensors[operation.outputs[0]]);
    const std::optional<Candidate> algorithm = FindPlainAlgorithm(cpu, part);
    if (!algorithm) return Unimplemented("the CPU has no algorithm for ", part.ToString());
    ABSL_ASSIGN_OR_RETURN(values[operation.outputs[0]],
                          RunAlgorithm(cpu, priority, part, *algorithm, operands));
  }
  return *values[problem.input_count];
}

// The CPU's quick products are of float32.
absl::Status WidenProduct(MemoryBudget& memory, Problem& problem, std::span<HostTensor> inputs) {
  const Operator& head = *problem.operations[0].op;
  const auto is_float16 = [](const Problem::Operand& tensor) {
    return tensor.data_type == DataType::kFloat16;
  };
  if (!head.takes_epilogue || head.is_elementwise ||
      !std::ranges::all_of(problem.tensors, is_float16)) {
    return absl::OkStatus();
  }
  for (Problem::Operand& tensor : problem.tensors) tensor.data_type = DataType::kFloat32;
  for (HostTensor& input : inputs) {
    ABSL_ASSIGN_OR_RETURN(const HostTensor wide,
                          HostTensor::Allocate(memory, DataType::kFloat32, input.layout()));
    for (auto [i, end] = input.range(); i < end; ++i) wide.Set(i, input.Get(i));
    input = wide;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<HostTensor> ComputeOnCpu(Cpu& cpu, Priority priority, Problem problem,
                                        std::vector<HostTensor> inputs) {
  ABSL_RETURN_IF_ERROR(WidenProduct(cpu.memory(), problem, inputs));
  if (const std::optional<Candidate> algorithm = FindPlainAlgorithm(cpu, problem))
    return RunAlgorithm(cpu, priority, problem, *algorithm, inputs);
  return RunOneByOne(cpu, priority, std::move(problem), inputs);
}

}  // namespace quern
