#include "server/engine/program/interpreter.h"

#include "absl/time/clock.h"
#include "server/engine/program/containers.h"
#include "server/engine/program/text_nodes.h"

namespace quern {
namespace {

using Data = Interpreter::Data;

// Moves out of its slot each datum that nothing needs afterwards, so that it can be changed in
// place.
Data TakeInputs(const StagedGraph::Slots& part, Data& slots) {
  Data inputs;
  inputs.reserve(part.inputs.size());
  for (size_t slot : part.inputs) inputs.push_back(slots[slot]);
  for (size_t slot : part.dying) slots[slot] = Datum();
  return inputs;
}

// What a loop that makes no trip gives for an output that it stacks.
absl::StatusOr<Datum> EmptyStack(const Value& declared, MemoryBudget& memory) {
  TensorType type = declared.type;
  if (type.shape.empty()) type.shape = {0};
  std::ranges::replace(type.shape, kOpen, 0);
  return Datum::Filled(std::move(type), 0, memory);
}

}  // namespace

absl::Status Interpreter::Proceed() {
  // Asking may cost a system call, and a trip of a loop may take a microsecond.
  constexpr absl::Duration kBetweenQuestions = absl::Milliseconds(1);
  const absl::Time now = absl::Now();
  if (now - asked_ < kBetweenQuestions) return absl::OkStatus();
  if (has_left_()) return absl::CancelledError("cancelled");
  asked_ = now;
  return absl::OkStatus();
}

absl::StatusOr<SharedPlan> Interpreter::PlanFor(PlanCache& stage, const StageSignature& signature) {
  if (SharedPlan kept = stage.Find(signature)) return kept;
  // Planning may pack weights, which takes a turn of its own.
  EndTurn();
  SharedPlan plan;
  ABSL_RETURN_IF_ERROR(OnceThereIsRoom([&]() -> absl::Status {
    absl::StatusOr<SharedPlan> built = stage.Get(signature);
    if (!built.ok())
      return request_memory_ ? request_memory_->AsOwnRefusal(built.status()) : built.status();
    plan = *std::move(built);
    return absl::OkStatus();
  }));
  return plan;
}

absl::Status Interpreter::Execute(PlanCache& /*stage*/, const Plan& plan,
                                  std::span<const void* const> inputs, std::span<Output> outputs) {
  if (!turn_ && request_memory_ != nullptr && plan.accelerator == nullptr)
    turn_.emplace(*plan.cpu, priority_, &usage_);
  std::optional<absl::Time> waiting_since = absl::Now();
  const auto proceed = [&] {
    if (waiting_since) queueing_time_ += absl::Now() - *std::exchange(waiting_since, std::nullopt);
    return Proceed();
  };
  return plan.Run(inputs, outputs,
                  {proceed, priority_, request_memory_, turn_ ? &*turn_ : nullptr});
}

absl::Status Interpreter::OnceThereIsRoom(Turn::Work attempt) {
  // If nothing has run for this long, the memory is with requests that wait behind this one.
  constexpr absl::Duration kAfterLastRun = absl::Milliseconds(250), kLongest = absl::Seconds(30);
  absl::Status status = attempt();
  if (!MemoryBudget::IsPassingShortage(status)) return status;
  const absl::Time start = absl::Now();
  for (absl::Time last_run = start; MemoryBudget::IsPassingShortage(status); status = attempt()) {
    EndTurn();
    const absl::Time now = absl::Now();
    if (context_.engine.cpu().arenas().has_loans()) last_run = now;
    if (now > std::min(last_run + kAfterLastRun, start + kLongest)) break;
    ABSL_RETURN_IF_ERROR(Proceed());
    absl::SleepFor(absl::Milliseconds(2));
    queueing_time_ += absl::Now() - now;
  }
  return status;
}

absl::Status Interpreter::MakeReadable(Datum& datum) {
  // A download waits for a stream, whose holder may be waiting for this turn.
  if (datum.growing() && datum.growing()->accelerator() != nullptr) EndTurn();
  return datum.MakeRowMajor(memory());
}

absl::StatusOr<StageSignature> Interpreter::SignatureFor(const Part& part, Data& inputs) {
  StageSignature signature;
  signature.shapes.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    Datum& input = inputs[i];
    signature.shapes.push_back(input.type().shape);
    // The model may have moved to the CPU since the sequence began.
    const bool is_elsewhere =
        input.growing() && input.growing()->accelerator() != context_.accelerator;
    if (part.decides_shape[i] || is_elsewhere) {
      ABSL_RETURN_IF_ERROR(MakeReadable(input));
    }
    if (!part.decides_shape[i] && (input.may_grow() || is_elsewhere)) {
      signature.growing[i] = input.growing() ? input.growing()->axis() : 0;
      if (input.growing() && context_.accelerator != nullptr) signature.resident.insert(i);
    }
    if (part.decides_shape[i]) signature.data[i] = input.bytes();
  }
  return signature;
}

absl::StatusOr<Data> Interpreter::RunStage(const Part& part, Data inputs) {
  const absl::Time start = absl::Now();
  ABSL_ASSIGN_OR_RETURN(const StageSignature signature, SignatureFor(part, inputs));
  ABSL_ASSIGN_OR_RETURN(const SharedPlan plan, PlanFor(*part.plans, signature));
  planning_time_ += absl::Now() - start;
  const auto prefix_of = [&](size_t input) {
    return GrowingTensor::Prefix{inputs[input].bytes(), inputs[input].growing()};
  };
  Data results;
  ABSL_RETURN_IF_ERROR(OnceThereIsRoom([&]() -> absl::Status {
    absl::StatusOr<std::vector<Output>> outputs = plan->AllocateOutputs(memory(), prefix_of);
    if (absl::IsResourceExhausted(outputs.status())) {
      EndTurn();
      context_.MakeRoom();
      outputs = plan->AllocateOutputs(memory(), prefix_of);
    }
    ABSL_RETURN_IF_ERROR(outputs.status());
    std::vector<const void*> addresses(inputs.size());
    std::ranges::transform(inputs, addresses.begin(), &Datum::data);
    ABSL_RETURN_IF_ERROR(Execute(*part.plans, *plan, addresses, *outputs));
    results.reserve(outputs->size());
    for (Output& output : *outputs) results.emplace_back(std::move(output));
    return absl::OkStatus();
  }));
  itinerary_.Add(part.plans, *plan);
  return results;
}

absl::StatusOr<Data> Interpreter::RunIf(const Part& part, Data inputs) {
  ABSL_RETURN_IF_ERROR(MakeReadable(inputs[0]));
  ABSL_ASSIGN_OR_RETURN(const bool condition, inputs[0].Bool());
  const auto inputs_of = [&](size_t body) {
    return std::span(inputs).subspan(part.host->node.FirstInputOf(body),
                                     part.bodies[body].input_count);
  };
  const size_t taken = condition ? 0 : 1;
  ABSL_RETURN_IF_ERROR(Skip(part.bodies[1 - taken], inputs_of(1 - taken)));
  Data own(inputs_of(taken).begin(), inputs_of(taken).end());
  inputs.clear();
  return RunRoutine(part.bodies[taken], std::move(own));
}

absl::StatusOr<Data> Interpreter::RunLoop(const Part& part, Data inputs) {
  for (Datum& control : std::span(inputs).first(2)) ABSL_RETURN_IF_ERROR(MakeReadable(control));
  ABSL_ASSIGN_OR_RETURN(const int64_t trips, inputs[0].Integer());
  ABSL_ASSIGN_OR_RETURN(bool goes_on, inputs[1].Bool());
  const size_t carried = part.host->node.attributes.Int("carried");
  inputs[0] = Datum::Scalar(int64_t{0});
  inputs[1] = Datum::Scalar(true);
  ABSL_RETURN_IF_ERROR(trips > 0 && goes_on ? absl::OkStatus() : Skip(part.bodies[0], inputs));
  // What follows the carried values is stacked, and until the end it is a sequence.
  Data results(part.slots.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(
        results[i], i < carried ? std::exchange(inputs[2 + i], {}) : Datum::Sequence({}, memory()));
  }
  for (int64_t trip = 0; goes_on && trip < std::min(trips, MaxTrips()); ++trip) {
    ABSL_RETURN_IF_ERROR(Proceed());
    Data arguments = inputs;
    arguments[0] = Datum::Scalar(trip);
    for (size_t i = 0; i < carried; ++i) arguments[2 + i] = std::exchange(results[i], {});
    ABSL_ASSIGN_OR_RETURN(Data given, RunRoutine(part.bodies[0], std::move(arguments)),
                          _.SetPrepend() << "trip " << trip << ": ");
    ABSL_RETURN_IF_ERROR(MakeReadable(given[0]));
    ABSL_ASSIGN_OR_RETURN(goes_on, given[0].Bool());
    for (size_t i = 0; i < carried; ++i) results[i] = std::move(given[1 + i]);
    for (size_t i = carried; i < results.size(); ++i) {
      Data stack = std::move(results[i]).TakeElements();
      ABSL_RETURN_IF_ERROR(MakeReadable(given[1 + i]));
      stack.push_back(std::move(given[1 + i]));
      ABSL_ASSIGN_OR_RETURN(results[i], Datum::Sequence(std::move(stack), memory()));
    }
  }
  const absl::Time start = absl::Now();
  for (size_t i = carried; i < results.size(); ++i) {
    const Data& stack = results[i].elements();
    ABSL_ASSIGN_OR_RETURN(results[i], stack.empty()
                                          ? EmptyStack(part.host->outputs[i], memory())
                                          : Concatenate(stack, 0, /*stacks=*/true, memory()));
  }
  if (results.size() > carried) itinerary_.Add(part.host, absl::Now() - start);
  return results;
}

absl::StatusOr<Data> Interpreter::RunDeferred(const Part& part, Data inputs) {
  // Lowering may fold constants, which takes a turn of its own.
  EndTurn();
  const absl::Time start = absl::Now();
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Routine> routine, part.variants->For(inputs));
  planning_time_ += absl::Now() - start;
  Data arguments;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!part.host->inputs[i].constant) arguments.push_back(std::move(inputs[i]));
  }
  return RunRoutine(*routine, std::move(arguments));
}

absl::StatusOr<Data> Interpreter::RunHostNode(const Part& part, Data inputs) {
  const Node& node = part.host->node;
  // The nodes within it have names of their own, and users never wrote this one.
  if (node.op->host_action == HostAction::kDeferred) return RunDeferred(part, std::move(inputs));
  const auto run = [&]() -> absl::StatusOr<Data> {
    if (node.op->host_action == HostAction::kIf) return RunIf(part, std::move(inputs));
    if (node.op->host_action == HostAction::kLoop) return RunLoop(part, std::move(inputs));
    const absl::Time start = absl::Now();
    for (Datum& input : inputs) ABSL_RETURN_IF_ERROR(MakeReadable(input));
    Data results(1);
    if (node.op->host_action >= HostAction::kPickStrings) {
      // It may take long on this one thread, and others can use the team meanwhile.
      EndTurn();
      const auto proceed = [&] { return Proceed(); };
      const TextRunner runner{strings(), memory(), proceed, context_.engine.limits().image_pixels};
      ABSL_ASSIGN_OR_RETURN(results, runner.Run(node, inputs));
    } else {
      ABSL_ASSIGN_OR_RETURN(results[0], RunContainerNode(node, std::move(inputs), memory()));
    }
    itinerary_.Add(part.host, absl::Now() - start);
    return results;
  };
  ABSL_ASSIGN_OR_RETURN(Data results, run(),
                        _.SetPrepend() << ErrorPrefix(node.name, node.op->name));
  return results;
}

absl::StatusOr<Data> Interpreter::Run(const Routine& routine, Data inputs) {
  const auto holds_strings = [](const Datum& datum) {
    return datum.is_tensor() && datum.type().data_type == DataType::kString;
  };
  for (Datum& input : inputs) {
    if (!holds_strings(input)) continue;
    ABSL_ASSIGN_OR_RETURN(input, strings().Unpack(input));
  }
  ABSL_ASSIGN_OR_RETURN(Data results, RunRoutine(routine, std::move(inputs)));
  for (Datum& result : results) {
    if (!holds_strings(result)) continue;
    ABSL_RETURN_IF_ERROR(MakeReadable(result));
    ABSL_ASSIGN_OR_RETURN(result, strings().Pack(result));
  }
  return results;
}

absl::StatusOr<Data> Interpreter::RunRoutine(const Routine& routine, Data inputs) {
  ABSL_RETURN_IF_ERROR(routine.failure);
  Data slots = std::move(inputs);
  slots.resize(routine.slot_count);
  for (const auto& [slot, constant] : routine.constants) slots[slot] = constant;
  for (const Part& part : routine.parts) {
    ABSL_ASSIGN_OR_RETURN(Data results, part.plans
                                            ? RunStage(part, TakeInputs(part.slots, slots))
                                            : RunHostNode(part, TakeInputs(part.slots, slots)));
    for (size_t i = 0; i < results.size(); ++i)
      slots[part.slots.outputs[i]] = std::move(results[i]);
    for (size_t slot : part.slots.dying) slots[slot] = Datum();
  }
  Data results;
  results.reserve(routine.result_slots.size());
  for (size_t slot : routine.result_slots) results.push_back(slots[slot]);
  return results;
}

}  // namespace quern
