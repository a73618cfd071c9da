#include "server/engine/program.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "graph/passes/passes.h"
#include "server/engine/system/log.h"
#include "server/engine/weight_file.h"

namespace quern {
namespace {

absl::StatusOr<std::vector<Tensor>> EvaluateConstants(Engine& engine, const Graph& graph) {
  // The same bits at every load, whatever has been timed.
  const Policy policy{.device = QUERN_DEVICE_KIND_CPU,
                      .tuning = Policy::Tuning::kHeuristic,
                      .required_attributes = QUERN_ALGORITHM_REPRODUCIBLE};
  PackedWeights weights;
  ABSL_ASSIGN_OR_RETURN(const Plan plan, Compile(engine, graph, {}, {policy, &weights}));
  ABSL_ASSIGN_OR_RETURN(std::vector<Output> outputs, plan.AllocateOutputs());
  ABSL_RETURN_IF_ERROR(plan.Run({}, outputs, absl::OkStatus, Priority::kBackground));
  std::vector<Tensor> tensors;
  tensors.reserve(outputs.size());
  for (Output& output : outputs)
    tensors.push_back(*Tensor::FromBytes(output.type, std::move(output.data)));
  return tensors;
}

// Moves out the pins of the stage's own nodes.
std::map<std::string, std::string> TakePins(const Graph& stage,
                                            std::map<std::string, std::string>& pins) {
  std::map<std::string, std::string> taken;
  for (const Node& node : stage.nodes) {
    if (node.op->view == nullptr) taken.insert(pins.extract(node.name));
  }
  return taken;
}

// Unlike zeros, they leave something for a search to find and for a mask to keep.
absl::StatusOr<Tensor> Ones(const TensorType& type) {
  return IsFloat(type.data_type)
             ? Tensor::FromDoubles(type, std::vector<double>(type.elements(), 1))
             : Tensor::FromInts(type, Dims(type.elements(), 1));
}

void KeepWeightsOnDisk(Engine& engine, Graph& graph) {
  if (const absl::Status moved = MoveWeightsToDisk(graph, engine.data_folder()); !moved.ok())
    LogInfo(absl::StrCat("keeping the original weights in memory: ", moved.message()));
}

}  // namespace

Program::Program(Engine& engine, Device& device, Graph graph, Policy policy, std::string name)
    : engine_(engine),
      device_(device),
      graph_(std::move(graph)),
      policy_(std::move(policy)),
      name_(std::move(name)),
      weight_bytes_(ConstantBytes(graph_)),
      staged_(SplitIntoStages(graph_)),
      plans_(staged_.stages.size()) {
  // The first stage gets the pins that are left, and reports those that name nothing.
  std::map<std::string, std::string> pins = policy_.pins;
  for (size_t i = plans_.size(); i-- > 0;) {
    Graph& stage = staged_.stages[i].graph;
    Policy own = policy_;
    own.pins = i > 0 ? TakePins(stage, pins) : pins;
    plans_[i] =
        std::make_shared<PlanCache>(engine, std::move(stage), std::move(own), weight_bytes_);
  }
}

absl::StatusOr<std::unique_ptr<Program>> Program::Create(Engine& engine, Graph graph, Policy policy,
                                                         std::string name) {
  ABSL_ASSIGN_OR_RETURN(Device * device, engine.FindAccelerator(policy.device));
  if (device == nullptr) device = &engine.cpu();
  const PassContext context{engine.operators(),
                            [&](const Graph& part) { return EvaluateConstants(engine, part); }};
  const bool on_cpu = device->side() == Side::kHost;
  std::optional<Graph> imported;
  if (!on_cpu && policy.device == "auto") KeepWeightsOnDisk(engine, imported.emplace(graph));
  // This decides results, so it does not depend on `optimize`, and precedes constant folding.
  if (on_cpu) {
    ABSL_RETURN_IF_ERROR(RunPasses({&kUseFloat32, 1}, graph, context));
  }
  ABSL_RETURN_IF_ERROR(policy.optimize ? Optimize(graph, context)
                                       : RunPasses({&kRemoveDeadNodes, 1}, graph, context));
  if (on_cpu && policy.optimize) {
    ABSL_RETURN_IF_ERROR(OptimizeForCpu(graph, context));
  } else if (!on_cpu && policy.precision == Policy::Precision::kFloat16) {
    ABSL_RETURN_IF_ERROR(ChangePrecision(kUseFloat16, graph, context));
  }
  KeepWeightsOnDisk(engine, graph);
  std::unique_ptr<Program> program(
      new Program(engine, *device, std::move(graph), std::move(policy), std::move(name)));
  program->imported_ = std::move(imported);
  ABSL_ASSIGN_OR_RETURN(program->declared_,
                        ParseSignatures(program->policy_.shapes, program->graph_),
                        _.SetPrepend() << "option 'shapes': ");
  if (program->declared_.size() >= engine.limits().plans) {
    return InvalidArgument("expected fewer than ", engine.limits().plans,
                           " declared shapes (--max-plans), got ", program->declared_.size());
  }
  return program;
}

bool Program::ShouldMove(const absl::Status& status) const {
  return imported_ && IsDisagreement(status);
}

absl::Status Program::MoveToCpu(const absl::Status& disagreement) {
  const absl::MutexLock lock(move_mutex_);
  if (on_cpu_) return absl::OkStatus();
  Policy policy = policy_;
  policy.device = engine_.cpu().name();
  // They name the accelerator's steps and algorithms.
  policy.pins.clear();
  ABSL_ASSIGN_OR_RETURN(on_cpu_, Create(engine_, *imported_, std::move(policy), name_),
                        _.SetPrepend() << disagreement.message() << "; and on the CPU: ");
  LogWarning(absl::StrCat("moving ", name_, " to the CPU: ", disagreement.message()));
  active_ = on_cpu_.get();
  for (const std::shared_ptr<PlanCache>& plans : plans_) plans->Clear();
  device_.ReleaseArenas();
  return absl::OkStatus();
}

absl::Status Program::Prepare(const Observer& observer) {
  absl::Status prepared = PrepareOnDevice(observer);
  if (!ShouldMove(prepared)) return prepared;
  ABSL_RETURN_IF_ERROR(MoveToCpu(prepared));
  reservation_.reset();
  return active().PrepareOnDevice(observer);
}

absl::Status Program::PrepareOnDevice(const Observer& observer) {
  // A variable has its initial value and its current one.
  int64_t state_bytes = 0;
  for (const Variable& variable : graph_.variables)
    state_bytes += 2 * variable.initial.type().bytes();
  ReleaseArenas();
  ABSL_ASSIGN_OR_RETURN(reservation_, engine_.cpu().memory().Reserve(weight_bytes_ + state_bytes,
                                                                     "the weights and state"));

  std::vector<Signature> signatures = declared_;
  const Signature guess = DefaultSignature(graph_);
  // An open first axis need not be a batch, and then 1 may not fit.
  if (signatures.empty() && IsStatic(guess) &&
      std::ranges::count(staged_.stages[0].decides_shape, true) == 0 &&
      Narrow(graph_, guess).ok()) {
    signatures.push_back(guess);
  }
  for (const Device* device : engine_.devices()) engine_.selector(*device).cache().Refresh();
  const Tuner::Conditions tuning{Priority::kBackground, weight_bytes_,
                                 absl::Now() + policy_.tuning_budget, observer};
  for (const Signature& signature : signatures) {
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan,
                          plans_[0]->Declare(FirstKey(signature), tuning));
    ABSL_RETURN_IF_ERROR(plan->WarmUp([&] {
      return observer.cancelled() ? absl::CancelledError("cancelled") : absl::OkStatus();
    }));
  }
  if (device_.side() != Side::kHost && (signatures.empty() || plans_.size() > 1)) {
    ABSL_RETURN_IF_ERROR(
        Rehearse(signatures.empty() ? GuessSignatures(graph_) : signatures, observer));
  }
  return engine_.FlushCaches();
}

absl::Status Program::Rehearse(const std::vector<Signature>& signatures, const Observer& observer) {
  std::vector<Tensor> variables;
  variables.reserve(graph_.variables.size());
  for (const Variable& variable : graph_.variables) variables.push_back(variable.initial);
  const auto run = [&](const Signature& signature) -> absl::Status {
    ABSL_RETURN_IF_ERROR(Narrow(graph_, signature).status());
    std::vector<Reservation> reservations;
    std::vector<Tensor> ones;
    std::vector<const void*> inputs;
    for (size_t i = 0; i < signature.size(); ++i) {
      const TensorType type{graph_.values[graph_.inputs[i]].type.data_type, signature[i]};
      ABSL_ASSIGN_OR_RETURN(
          reservations.emplace_back(),
          engine_.cpu().memory().Reserve(type.bytes() + type.elements() * 8, "a rehearsal"));
      ABSL_ASSIGN_OR_RETURN(const Tensor input, Ones(type));
      inputs.push_back(ones.emplace_back(input).bytes().data());
    }
    const auto source = [&](PlanCache& plans, const PlanCache::Key& key) {
      return plans.Rehearse(key, observer);
    };
    return RunStages(signature, inputs, variables, {observer.cancelled, INT64_MAX}, source)
        .status();
  };
  for (const Signature& signature : signatures) {
    absl::Status ran = run(signature);
    if (ran.ok() || IsDisagreement(ran) || absl::IsCancelled(ran)) return ran;
  }
  // The graph takes none of the guesses. Its plans are still checked when requests bring shapes.
  return device_.health().status();
}

void Program::ReleaseArenas() {
  device_.ReleaseArenas();
  if (device_.side() != Side::kHost) engine_.cpu().ReleaseArenas();
}

absl::StatusOr<Signature> Program::ChooseSignature(std::string_view text) const {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Signature> given, ParseSignatures(text, graph_));
  if (given.size() > 1) return InvalidArgument("expected one set of shapes, got ", given.size());
  if (!given.empty()) return given[0];
  return declared_.empty() ? DefaultSignature(graph_) : declared_[0];
}

PlanCache::Key Program::FirstKey(Signature signature) const {
  for (const Variable& variable : graph_.variables)
    signature.push_back(variable.initial.type().shape);
  return {std::move(signature)};
}

absl::StatusOr<std::shared_ptr<const Plan>> Program::Preview(const Signature& signature,
                                                             bool runnable) const {
  return active().plans_[0]->Preview(FirstKey(signature), runnable);
}

absl::Status Program::RunStage(size_t index, std::vector<Slot>& slots, const Caller& caller,
                               PlanSource source, Result& result) {
  const absl::Time start = absl::Now();
  const StagedGraph::Stage& stage = staged_.stages[index];
  PlanCache::Key key;
  std::vector<const void*> inputs;
  for (size_t i = 0; i < stage.input_slots.size(); ++i) {
    const auto& [type, data, owned] = slots[stage.input_slots[i]];
    key.shapes.push_back(type.shape);
    inputs.push_back(data);
    if (stage.decides_shape[i]) key.data[i].assign(static_cast<const char*>(data), type.bytes());
  }
  std::shared_ptr<const Plan> plan;
  std::vector<Output> outputs;
  const auto prepare = [&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(plan, source(*plans_[index], key));
    ABSL_ASSIGN_OR_RETURN(outputs, plan->AllocateOutputs());
    return absl::OkStatus();
  };
  absl::Status prepared = prepare();
  if (absl::IsResourceExhausted(prepared)) {
    // The arena that is kept from a larger run may be what is in the way.
    ReleaseArenas();
    prepared = prepare();
  }
  ABSL_RETURN_IF_ERROR(prepared);

  const absl::Time planned = absl::Now();
  absl::Time admitted = absl::InfiniteFuture();
  ABSL_RETURN_IF_ERROR(plan->Run(inputs, outputs, [&] {
    admitted = std::min(admitted, absl::Now());
    return caller.has_left() ? absl::CancelledError("cancelled") : absl::OkStatus();
  }));
  result.computing += absl::Now() - admitted;
  result.queueing += admitted - planned;
  // Planning between stages is part of the way from inputs to outputs.
  (index == 0 ? result.planning : result.computing) += planned - start;
  for (size_t i = 0; i < outputs.size(); ++i) {
    Slot& slot = slots[stage.output_slots[i]];
    slot.type = outputs[i].type;
    slot.owned = std::move(outputs[i]);
    slot.data = slot.owned.data.data();
  }
  return absl::OkStatus();
}

absl::StatusOr<Program::Result> Program::Run(const Signature& signature,
                                             std::span<const void* const> inputs,
                                             std::span<const Tensor> variables,
                                             const Caller& caller) {
  const auto source = [](PlanCache& plans, const PlanCache::Key& key) { return plans.Get(key); };
  absl::StatusOr<Result> result = active().RunStages(signature, inputs, variables, caller, source);
  if (!ShouldMove(result.status())) return result;
  // A request waits for no tuning, so the CPU's plans are made as those of any new shape are.
  ABSL_RETURN_IF_ERROR(MoveToCpu(result.status()));
  return active().RunStages(signature, inputs, variables, caller, source);
}

absl::StatusOr<Program::Result> Program::RunStages(const Signature& signature,
                                                   std::span<const void* const> inputs,
                                                   std::span<const Tensor> variables,
                                                   const Caller& caller, PlanSource source) {
  Result result;
  std::vector<Slot> slots(staged_.slot_count);
  for (size_t i = 0; i < inputs.size(); ++i) {
    slots[i] = {{graph_.values[graph_.inputs[i]].type.data_type, signature[i]}, inputs[i]};
  }
  for (size_t i = 0; i < variables.size(); ++i) {
    const Tensor& value = variables[i];
    const void* data = value.bytes().data();
    slots[inputs.size() + i] = {value.type(), data};
  }
  for (size_t i = 0; i < plans_.size(); ++i)
    ABSL_RETURN_IF_ERROR(RunStage(i, slots, caller, source, result));
  int64_t output_bytes = 0;
  for (size_t slot : staged_.output_slots) output_bytes += slots[slot].type.bytes();
  if (output_bytes > caller.max_output_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat("the outputs take ", FormatBytes(output_bytes),
                                                     ", and a reply holds ",
                                                     FormatBytes(caller.max_output_bytes)));
  }
  if (!variables.empty() && caller.has_left()) return absl::CancelledError("cancelled");

  for (size_t i = 0; i < variables.size(); ++i) {
    const std::optional<size_t> slot = staged_.update_slots[i];
    if (!slot) continue;
    Output& next = slots[*slot].owned;
    const bool returned = std::ranges::count(staged_.output_slots, *slot) != 0;
    result.next_values.emplace_back(
        i, *Tensor::FromBytes(next.type, returned ? next.data : std::move(next.data)));
  }
  for (size_t slot : staged_.output_slots) result.outputs.push_back(std::move(slots[slot].owned));
  return result;
}

}  // namespace quern
