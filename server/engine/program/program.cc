#include "server/engine/program/program.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "server/engine/program/inspection.h"
#include "server/engine/program/rehearsal.h"
#include "server/engine/system/log.h"

namespace quern {

Program::Program(std::shared_ptr<PlanContext> context, Graph graph, std::string name)
    : context_(std::move(context)),
      graph_(std::move(graph)),
      name_(std::move(name)),
      routine_(context_, graph_) {
  context_->weight_bytes = ConstantBytes(graph_);
}

absl::StatusOr<std::unique_ptr<Program>> Program::Create(Engine& engine, Graph graph, Policy policy,
                                                         const Observer& observer, std::string name,
                                                         PassObserver after_pass) {
  ABSL_ASSIGN_OR_RETURN(Accelerator* const accelerator, engine.FindAccelerator(policy.device));
  std::optional<Graph> imported;
  if (accelerator != nullptr && policy.device == "auto") imported = graph;
  auto context = std::make_shared<PlanContext>(engine, accelerator, std::move(policy));
  ABSL_RETURN_IF_ERROR(OptimizeGraph(*context, graph, {Priority::kBackground, &observer.cancelled},
                                     std::move(after_pass)));
  std::unique_ptr<Program> program(
      new Program(std::move(context), std::move(graph), std::move(name)));
  program->imported_ = std::move(imported);
  ABSL_RETURN_IF_ERROR(program->CheckPins());
  ABSL_ASSIGN_OR_RETURN(program->declared_,
                        ParseSignatures(program->context_->policy.shapes, program->graph_),
                        _.SetPrepend() << "option 'shapes': ");
  if (program->declared_.size() >= engine.limits().plans) {
    return InvalidArgument("expected fewer than ", engine.limits().plans,
                           " declared shapes (--max-plans), got ", program->declared_.size());
  }
  if (program->declared_.empty() && engine.limits().plans > 1)
    program->declared_ = TracedSignatures(program->graph_);
  if (!program->imported_ || !program->IsTooSmallForAccelerator(observer)) return program;
  LogInfo(absl::StrCat(
      program->name_, " stays on the CPU, which is done with it before its tensors could cross to ",
      accelerator->name()));
  Policy on_cpu = program->context_->policy;
  on_cpu.device = engine.cpu().name();
  return Create(engine, *std::move(program->imported_), std::move(on_cpu), observer,
                program->name_);
}

bool Program::IsTooSmallForAccelerator(const Observer& observer) const {
  // Reading more weights than this takes the CPU longer than any crossing.
  constexpr int64_t kMostWeightBytes = 4 << 20, kLikelyBatch = 64;
  if (context_->weight_bytes > kMostWeightBytes || !context_->policy.pins.empty()) return false;
  std::vector<Signature> signatures = declared_;
  if (signatures.empty()) {
    signatures.emplace_back();
    for (ValueId id : graph_.inputs) {
      Dims& shape = signatures[0].emplace_back(graph_.values[id].type.shape);
      if (!shape.empty() && shape[0] == kOpen) shape[0] = kLikelyBatch;
    }
  }
  return std::ranges::all_of(signatures, [&](const Signature& signature) {
    // Nothing tells how large a request with other open axes may be.
    if (!IsStatic(signature)) return false;
    const absl::StatusOr<StagePlans> plans = InspectPlans(placed(), signature, observer);
    return plans.ok() && plans->unreached == 0 && plans->reached.size() == 1 &&
           plans->reached[0].second->outline->is_cheaper_on_host;
  });
}

// Whether a node of that name starts a step is for its stage's outlines to tell.
absl::Status Program::CheckPins() const {
  std::map<std::string, std::string> unmatched = context_->policy.pins;
  VisitGraphs(graph_, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      if (node.source) unmatched.clear();
      if (!node.op->runs_on_host()) unmatched.erase(node.name);
    }
  });
  // A copy has a step but no node.
  std::erase_if(unmatched, [](const auto& pin) { return pin.first.starts_with("copy of "); });
  return unmatched.empty() ? absl::OkStatus() : CannotPin(unmatched.begin()->first);
}

void Program::WarnOfFailingBranches() const {
  VisitGraphs(graph_, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      for (const Body& body : node.bodies) {
        // Exporters often write branches that fit only other shapes than the declared ones.
        if (body->failure.ok()) continue;
        (absl::IsUnimplemented(body->failure) ? LogWarning : LogDebug)(
            absl::StrCat(name_, " will fail the requests that reach ",
                         ErrorPrefix(node.name, node.op->name), body->failure.message()));
      }
    }
  });
}

bool Program::ShouldMove(const absl::Status& status) const {
  return imported_ && IsDisagreement(status);
}

absl::Status Program::MoveToCpu(const absl::Status& disagreement) {
  const absl::MutexLock lock(move_mutex_);
  if (on_cpu_) return absl::OkStatus();
  Policy policy = context_->policy;
  policy.device = context_->engine.cpu().name();
  // They name the accelerator's steps and algorithms.
  policy.pins.clear();
  ABSL_ASSIGN_OR_RETURN(on_cpu_, Create(context_->engine, *imported_, std::move(policy), {}, name_),
                        _.SetPrepend() << disagreement.message() << "; and on the CPU: ");
  LogWarning(absl::StrCat("moving ", name_, " to the CPU: ", disagreement.message()));
  active_ = on_cpu_.get();
  routine_.VisitStages(&PlanCache::Clear);
  context_->MakeRoom();
  return absl::OkStatus();
}

absl::Status Program::Prepare(const Observer& observer, std::span<const WarmUp> samples) {
  WarnOfFailingBranches();
  absl::Status prepared = PrepareOnDevice(observer, samples);
  if (!ShouldMove(prepared)) return prepared;
  ABSL_RETURN_IF_ERROR(MoveToCpu(prepared));
  reservation_.reset();
  return active().PrepareOnDevice(observer, samples);
}

// Every weight will take about its own size, whether it is packed or read in place.
absl::Status Program::CheckWeightsFit() const {
  Cpu& cpu = context_->engine.cpu();
  std::vector<Tensor> weights = ListConstants(graph_);
  std::erase_if(weights, [](const Tensor& weight) { return !weight.storage().is_on_disk(); });
  int64_t bytes = 0;
  for (const Tensor& weight : weights) bytes += weight.type().bytes();
  if (context_->accelerator != nullptr || bytes <= cpu.AvailableBytes()) return absl::OkStatus();
  for (const Tensor& weight : weights) {
    if (context_->weights.IsResident(cpu, weight, Priority::kBackground))
      bytes -= weight.type().bytes();
  }
  return bytes <= cpu.AvailableBytes() ? absl::OkStatus()
                                       : cpu.memory().Refusal(bytes, "the weights");
}

absl::Status Program::RehearseSignatures(const Tuner::Conditions& tuning) {
  // Unlike zeros, ones leave something for a search to find and for a mask to keep.
  const auto rehearse = [&](const Signature& signature, Rehearsal& rehearsal) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(Interpreter::Data ones, own().MadeUpArguments(signature, 1));
    return rehearsal.Run(routine_, std::move(ones)).status();
  };
  std::vector<Signature> signatures = declared_;
  // An open first axis need not be a batch, and then 1 may not fit.
  if (const Signature usual = DefaultSignature(graph_);
      signatures.empty() && IsStatic(usual) && Narrow(graph_, usual).ok()) {
    signatures.push_back(usual);
  }
  bool got_through = false;
  for (const Signature& signature : signatures) {
    Rehearsal rehearsal(*context_, tuning, {.is_declared = true, .is_made_up = true});
    absl::Status status = rehearse(signature, rehearsal);
    const bool may_be_excused =
        rehearsal.may_have_been_misled() || (declared_.empty() && routine_.parts[0].host);
    if (!status.ok() && (EndsLoad(status) || !may_be_excused)) return status;
    got_through |= status.ok();
  }
  if (got_through) return absl::OkStatus();
  absl::Status first_failure;
  for (const Signature& guess : GuessSignatures(graph_)) {
    if (std::ranges::count(signatures, guess) != 0) continue;
    Rehearsal rehearsal(*context_, tuning, {.is_declared = false, .is_made_up = true});
    absl::Status status = rehearse(guess, rehearsal);
    if (status.ok() || EndsLoad(status)) return status;
    first_failure.Update(status);
  }
  if (!first_failure.ok()) {
    LogInfo(absl::StrCat(name_,
                         " takes none of the inputs that were made up for it, so its first request "
                         "may be slow; declare shapes or a model_warmup. The first failed with: ",
                         first_failure.message()));
  }
  return context_->device().health().status();
}

absl::Status Program::PrepareOnDevice(const Observer& observer, std::span<const WarmUp> samples) {
  Engine& engine = context_->engine;
  context_->MakeRoom();
  ABSL_ASSIGN_OR_RETURN(reservation_, ReserveConstants(graph_, engine.cpu().memory()));
  ABSL_RETURN_IF_ERROR(CheckWeightsFit());
  for (const Device* device : engine.devices()) engine.selector(*device).cache().Refresh();
  const Tuner::Conditions tuning{{Priority::kBackground, &observer.cancelled},
                                 context_->weight_bytes,
                                 absl::Now() + context_->policy.tuning_budget,
                                 observer};
  for (const WarmUp& sample : samples) {
    for (int64_t i = 0; i < sample.count; ++i) {
      Rehearsal rehearsal(*context_, tuning, {.is_declared = true, .is_made_up = false});
      absl::Status status = rehearsal.Run(routine_, own().Arguments(sample.inputs)).status();
      if (EndsLoad(status)) return status;
      if (!status.ok())
        return InvalidArgument("model_warmup '", sample.name, "': ", status.message());
    }
  }
  if (!routine_.parts.empty()) {
    ABSL_RETURN_IF_ERROR(RehearseSignatures(tuning));
  }
  context_->weights.DropSuperseded();
  context_->weights.Save();
  return engine.FlushCaches();
}

absl::StatusOr<Signature> Program::ChooseSignature(std::string_view text) const {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Signature> given, ParseSignatures(text, graph_));
  if (given.size() > 1) return InvalidArgument("expected one set of shapes, got ", given.size());
  if (!given.empty()) return given[0];
  return declared_.empty() ? DefaultSignature(graph_) : declared_[0];
}

Interpreter::Data Program::Placed::Arguments(const Inputs& inputs) const {
  Interpreter::Data arguments;
  arguments.reserve(routine.slot_count);
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const ValueId id = graph.inputs[i];
    if (const auto state = inputs.states.find(i); state != inputs.states.end()) {
      arguments.push_back(Datum::State(state->second));
    } else if (inputs.data[i] != nullptr) {
      arguments.emplace_back(TensorType{graph.values[id].type.data_type, inputs.signature[i]},
                             inputs.data[i]);
    } else {
      const std::optional<Tensor>& default_value = graph.TraitsOf(id).default_value;
      arguments.push_back(default_value ? Datum(*default_value) : Datum());
    }
  }
  for (const Variable& variable : graph.variables) arguments.emplace_back(variable.initial);
  return arguments;
}

absl::StatusOr<Interpreter::Data> Program::Placed::MadeUpArguments(const Signature& signature,
                                                                   int value) const {
  ABSL_RETURN_IF_ERROR(CheckSignature(signature, graph));
  Interpreter::Data arguments = Arguments({signature, std::vector<const void*>(signature.size())});
  for (size_t i = 0; i < signature.size(); ++i) {
    if (arguments[i].is_tensor() && arguments[i].type().shape == signature[i]) continue;
    ABSL_ASSIGN_OR_RETURN(
        arguments[i], Datum::Filled({graph.values[graph.inputs[i]].type.data_type, signature[i]},
                                    value, context.engine.cpu().memory()));
  }
  return arguments;
}

absl::StatusOr<Program::Result> Program::Run(const Inputs& inputs,
                                             std::span<const Tensor> variables,
                                             const Caller& caller) {
  absl::StatusOr<Result> result = active().RunOnDevice(inputs, variables, caller);
  if (!ShouldMove(result.status())) return result;
  // A request waits for no tuning, so the CPU's plans are made as those of any new shape are.
  ABSL_RETURN_IF_ERROR(MoveToCpu(result.status()));
  return active().RunOnDevice(inputs, variables, caller);
}

absl::StatusOr<Program::Result> Program::RunOnDevice(const Inputs& inputs,
                                                     std::span<const Tensor> variables,
                                                     const Caller& caller) {
  const absl::Time start = absl::Now();
  Interpreter::Data arguments = own().Arguments(inputs);
  for (size_t i = 0; i < variables.size(); ++i)
    arguments[graph_.inputs.size() + i] = Datum(variables[i]);
  Interpreter interpreter(*context_, caller.has_left, &caller.memory, caller.expected);
  ABSL_ASSIGN_OR_RETURN(Interpreter::Data results, interpreter.Run(routine_, std::move(arguments)));
  interpreter.EndTurn();
  int64_t output_bytes = 0;
  for (size_t i = 0; i < graph_.outputs.size(); ++i) {
    const Value& declared = graph_.values[graph_.outputs[i]];
    if (!results[i].is_tensor() || results[i].type().data_type != declared.type.data_type) {
      return InvalidArgument("output '", declared.name, "' is declared as ",
                             declared.type.data_type, ", but came out as ", results[i].ToString());
    }
    if (results[i].growing() == nullptr) output_bytes += results[i].type().bytes();
  }
  if (output_bytes > caller.max_output_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat("the outputs take ", FormatBytes(output_bytes),
                                                     ", and a reply holds ",
                                                     FormatBytes(caller.max_output_bytes)));
  }
  if (!variables.empty() && caller.has_left()) return absl::CancelledError("cancelled");

  Result result{.planning = interpreter.planning_time(),
                .queueing = interpreter.queueing_time(),
                .usage = interpreter.usage()};
  for (size_t i = 0; i < results.size(); ++i) {
    if (i >= graph_.outputs.size()) {
      ABSL_RETURN_IF_ERROR(results[i].MakeRowMajor(caller.memory));
    }
    ABSL_ASSIGN_OR_RETURN(Output output, std::move(results[i]).TakeOutput(caller.memory));
    if (i < graph_.outputs.size()) {
      result.outputs.push_back(std::move(output));
    } else {
      result.next_values.emplace_back(routine_.updated_variables[i - graph_.outputs.size()],
                                      *Tensor::FromBytes(output.type, std::move(output.data)));
    }
  }
  std::ranges::sort(result.next_values, {}, [](const auto& next) { return next.first; });
  interpreter.itinerary().signature = inputs.signature;
  auto itinerary = std::make_shared<const Itinerary>(std::move(interpreter.itinerary()));
  result.computing = absl::Now() - start - result.planning - result.queueing;
  const absl::MutexLock lock(last_mutex_);
  last_itinerary_.swap(itinerary);
  return result;
}

std::shared_ptr<const Itinerary> Program::last_itinerary() const {
  const Program& program = active();
  const absl::MutexLock lock(program.last_mutex_);
  return program.last_itinerary_;
}

}  // namespace quern
