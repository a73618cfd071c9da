#include "server/engine/compiler.h"

#include <algorithm>

#include "graph/passes/passes.h"
#include "graph/scheduling/offload.h"
#include "graph/scheduling/scheduler.h"
#include "server/engine/chooser.h"

namespace quern {
namespace {

using Kind = Schedule::Buffer::Kind;

std::string StepPrefix(const Schedule::Step& step) {
  return ErrorPrefix(step.name, step.problem.operations[0].op->name);
}

// Those of the step's constants, which its packed weights will be about as large as.
int64_t WeightBytes(const Schedule::Step& step) {
  int64_t bytes = 0;
  for (const Problem::Operand& tensor : step.problem.tensors) {
    if (tensor.constant) bytes += TensorType{tensor.data_type, tensor.layout.shape()}.bytes();
  }
  return bytes;
}

class Compiler {
 public:
  Compiler(Engine& engine, Accelerator* accelerator, const Graph& graph,
           const Compilation& compilation)
      : operators_(engine.operators()),
        max_tensor_bytes_(engine.limits().tensor_bytes),
        graph_(graph),
        policy_(compilation.policy),
        weights_(compilation.weights),
        tuning_(compilation.tuning),
        plan_{.cpu = &engine.cpu(), .accelerator = accelerator, .poisoned = policy_.poison} {
    choosers_.host.emplace(engine.selector(engine.cpu()), policy_, tuning_);
    if (accelerator != nullptr)
      choosers_.accelerator.emplace(engine.selector(*accelerator), policy_, tuning_);
  }

  absl::StatusOr<Plan> Compile(const Signature& signature) && {
    if (policy_.reproducible) ChooseAsForOneSample(signature);
    ABSL_ASSIGN_OR_RETURN(plan_.schedule, ScheduleFor(signature));
    const std::vector<Schedule::Step>& steps = plan_.schedule.steps;
    ABSL_RETURN_IF_ERROR(CheckPins());

    // The activations come first, and workspaces get what they leave.
    std::vector<StepMemory> needs;
    needs.reserve(steps.size());
    for (const Schedule::Step& step : steps) {
      needs.push_back(
          {0, step.is_transfer ? 0 : choosers_[step.side]->OverwritableInputs(step.problem)});
    }
    activation_bytes_ = PlanMemory(plan_.schedule, needs, policy_.optimize).arena_bytes;
    ABSL_RETURN_IF_ERROR(CheckFits(activation_bytes_));
    ABSL_RETURN_IF_ERROR(CheckTensorSizes());

    const bool first_plan = only_to_look_at() || weights_->empty();
    PerSide<int64_t> unpacked_bytes;
    for (const Schedule::Step& step : steps) unpacked_bytes[step.side] += WeightBytes(step);
    plan_.uploaded.resize(plan_.schedule.buffers.size());
    for (size_t i = 0; i < steps.size(); ++i) {
      if (tuning_ != nullptr) {
        if (tuning_->observer.cancelled()) return absl::CancelledError("cancelled");
        tuning_->observer.progress(steps[i].name, i, steps.size());
      }
      const int64_t later_bytes = unpacked_bytes[steps[i].side] -= WeightBytes(steps[i]);
      ABSL_RETURN_IF_ERROR(AddCall(steps[i], first_plan ? later_bytes : 0)).SetPrepend()
          << StepPrefix(steps[i]);
      const Candidate& algorithm = plan_.calls.back().algorithm;
      needs[i] = {algorithm.workspace_bytes, algorithm.overwritable_inputs};
    }
    plan_.memory = PlanMemory(plan_.schedule, needs, policy_.optimize);
    ABSL_RETURN_IF_ERROR(CheckFits(plan_.memory.arena_bytes));
    return std::move(plan_);
  }

 private:
  bool only_to_look_at() const { return weights_ == nullptr; }

  Side SideFor(const Problem& problem) {
    const bool accelerated = plan_.accelerator != nullptr &&
                             IsStatic(problem.output().layout.shape()) &&
                             choosers_.accelerator->CanRun(problem);
    return accelerated ? Side::kAccelerator : Side::kHost;
  }

  Support SupportFor(const Problem& problem) {
    const Side side = SideFor(problem);
    // Its parts may have algorithms that the policy allows.
    if (problem.operations.size() > 1 && !choosers_[side]->CanRun(problem)) return Support::kNone;
    const Support support = choosers_[side]->SupportFor(problem);
    if (side == plan_.device().side() || support == Support::kNone) return support;
    return support == Support::kTuned ? Support::kFallback : Support::kFallbackToReference;
  }

  absl::StatusOr<Schedule> ScheduleFor(const Signature& signature) {
    ABSL_ASSIGN_OR_RETURN(const Graph graph, Specialize(graph_, signature, operators_));
    const auto support = [&](const Problem& problem) { return SupportFor(problem); };
    Schedule schedule = BuildSchedule(graph, operators_, support, policy_.optimize);
    if (plan_.accelerator == nullptr) return schedule;
    std::vector<Side> sides;
    sides.reserve(schedule.steps.size());
    for (const Schedule::Step& step : schedule.steps) sides.push_back(SideFor(step.problem));
    // A lost device lists nothing, which is no reason to fall back.
    ABSL_RETURN_IF_ERROR(plan_.accelerator->health().status());
    Offload(schedule, sides, operators_);
    if (const std::string fallbacks = ListFallbacks(schedule);
        !policy_.fallback && !fallbacks.empty()) {
      return Unimplemented("fallback is off, and ", plan_.accelerator->name(),
                           " has no algorithm for ", fallbacks);
    }
    return schedule;
  }

  // A sample keeps its bits in any batch if each node runs what it would run for one sample.
  void ChooseAsForOneSample(Signature signature) {
    for (size_t i = 0; i < signature.size(); ++i) {
      const Dims& declared = graph_.values[graph_.inputs[i]].type.shape;
      if (!declared.empty() && declared[0] == kOpen && !signature[i].empty()) signature[i][0] = 1;
    }
    const absl::StatusOr<Schedule> single = ScheduleFor(signature);
    // Then the first axis is no batch.
    if (!single.ok()) return;
    for (const Schedule::Step& step : single->steps) {
      if (!step.is_transfer) choosers_[step.side]->ChooseAsFor(step);
    }
  }

  absl::Status CheckPins() const {
    const std::vector<Schedule::Step>& steps = plan_.schedule.steps;
    for (const auto& [node, algorithm] : policy_.pins) {
      if (steps.empty() || std::ranges::count(steps, node, &Schedule::Step::name) != 0) continue;
      return InvalidArgument("cannot pin '", node, "': no node of that name starts a kernel; ",
                             "`quern profile` lists those that do");
    }
    return absl::OkStatus();
  }

  absl::Status CheckTensorSize(std::string_view name, int64_t bytes) const {
    if (only_to_look_at() || bytes <= max_tensor_bytes_) return absl::OkStatus();
    return absl::ResourceExhaustedError(
        absl::StrCat("tensor '", name, "' needs ", FormatBytes(bytes),
                     ", and --max-tensor-size is ", FormatBytes(max_tensor_bytes_)));
  }

  absl::Status CheckTensorSizes() const {
    const std::vector<Schedule::Buffer>& buffers = plan_.schedule.buffers;
    for (const Schedule::Buffer& buffer : buffers)
      ABSL_RETURN_IF_ERROR(CheckTensorSize(buffer.name, buffer.bytes));
    // A broadcast takes no memory, but a kernel still walks all of it.
    for (const Schedule::Step& step : plan_.schedule.steps) {
      for (size_t i = 0; i < step.problem.input_count; ++i) {
        const Problem::Operand& input = step.problem.tensors[i];
        const int64_t bytes = TensorType{input.data_type, input.layout.shape()}.bytes();
        ABSL_RETURN_IF_ERROR(CheckTensorSize(buffers[step.operands[i].buffer].name, bytes))
            << "that is as node '" << step.name << "' reads it";
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckFits(Side side, int64_t arena_bytes) const {
    if (only_to_look_at() || arena_bytes == 0) return absl::OkStatus();
    Device& device = plan_.device(side);
    if (arena_bytes <= device.AvailableBytes()) return absl::OkStatus();
    const auto largest =
        std::ranges::max_element(plan_.schedule.buffers, {}, [&](const Schedule::Buffer& buffer) {
          return buffer.kind == Kind::kArena && buffer.side == side ? buffer.bytes : -1;
        });
    return device.memory().Refusal(arena_bytes, absl::StrCat("the activations, of which '",
                                                             largest->name, "' is the largest"));
  }

  absl::Status CheckFits(const PerSide<int64_t>& arena_bytes) const {
    ABSL_RETURN_IF_ERROR(CheckFits(Side::kAccelerator, arena_bytes.accelerator));
    return CheckFits(Side::kHost, arena_bytes.host);
  }

  // Leaves room for `later_weight_bytes` if it can, so that early layers do not take it all.
  Constraints ConstraintsFor(const Schedule::Step& step, int64_t later_weight_bytes) {
    Constraints constraints = choosers_[step.side]->PolicyConstraints();
    // What else is loaded must not change a reproducible choice.
    if (policy_.reproducible || only_to_look_at()) return constraints;
    const int64_t spare = plan_.device(step.side).AvailableBytes() - activation_bytes_[step.side] -
                          largest_workspace_bytes_[step.side] - later_weight_bytes;
    constraints.available_bytes = std::max<int64_t>(spare, 0);
    if (!weights_->empty()) {
      constraints.is_packed = [&](const Candidate& c) {
        return weights_->Has(plan_.schedule, step, c);
      };
    }
    return constraints;
  }

  absl::Status AddCall(const Schedule::Step& step, int64_t later_weight_bytes) {
    if (step.is_transfer) {
      plan_.calls.push_back({.algorithm = {.id = "transfer"}, .reason = "crosses devices"});
      return absl::OkStatus();
    }
    Constraints constraints = ConstraintsFor(step, later_weight_bytes);
    ABSL_ASSIGN_OR_RETURN(Selector::Selection selection,
                          choosers_[step.side]->Choose(step, constraints));
    plan_.provisional |= selection.provisional;
    constraints.is_packed = nullptr;
    Plan::Call& call = plan_.calls.emplace_back(*selection.choice.candidate,
                                                std::move(selection.choice.reason), constraints);
    int64_t& workspace_bytes = largest_workspace_bytes_[step.side];
    workspace_bytes = std::max(workspace_bytes, call.algorithm.workspace_bytes);
    ABSL_RETURN_IF_ERROR(CheckFits(step.side, activation_bytes_[step.side] + workspace_bytes));
    return only_to_look_at() ? absl::OkStatus() : Equip(step, call);
  }

  // Gives the call its kernel, and puts its weights where the kernel reads them.
  absl::Status Equip(const Schedule::Step& step, Plan::Call& call) {
    Device& device = plan_.device(step.side);
    const Priority priority = tuning_ != nullptr ? tuning_->priority : Priority::kRequest;
    ABSL_ASSIGN_OR_RETURN(call.kernel,
                          choosers_[step.side]->KernelFor(step.problem, call.algorithm));
    ABSL_ASSIGN_OR_RETURN(call.packed, weights_->FindOrPack(device, priority, plan_.schedule, step,
                                                            call.algorithm, *call.kernel));
    for (size_t i = 0; i < step.problem.input_count && step.side == Side::kAccelerator; ++i) {
      const size_t index = step.operands[i].buffer;
      const std::optional<Tensor>& constant = plan_.schedule.buffers[index].constant;
      if (!constant || call.algorithm.Packs(i)) continue;
      ABSL_ASSIGN_OR_RETURN(plan_.uploaded[index],
                            weights_->FindOrUpload(device, priority, *constant));
    }
    return absl::OkStatus();
  }

  const OperatorRegistry& operators_;
  const int64_t max_tensor_bytes_;
  const Graph& graph_;
  const Policy& policy_;
  PackedWeights* const weights_;
  const Tuner::Conditions* const tuning_;
  PerSide<std::optional<Chooser>> choosers_;
  PerSide<int64_t> activation_bytes_, largest_workspace_bytes_;
  Plan plan_;
};

}  // namespace

std::string ListFallbacks(const Schedule& schedule) {
  constexpr int kMostListed = 8;
  std::string list;
  int count = 0;
  for (const Schedule::Step& step : schedule.steps) {
    if (step.side != Side::kHost || ++count > kMostListed) continue;
    absl::StrAppend(&list, count > 1 ? ", '" : "'", step.name, "' (",
                    step.problem.operations[0].op->name, " of ", step.problem.tensors[0].data_type,
                    ")");
  }
  if (count > kMostListed) absl::StrAppend(&list, " and ", count - kMostListed, " more");
  return list;
}

absl::StatusOr<Plan> Compile(Engine& engine, const Graph& graph, const Signature& signature,
                             const Compilation& compilation) {
  ABSL_ASSIGN_OR_RETURN(Accelerator* const accelerator,
                        engine.FindAccelerator(compilation.policy.device));
  return Compiler(engine, accelerator, graph, compilation).Compile(signature);
}

}  // namespace quern
