#pragma once

#include "server/engine/program/itinerary.h"
#include "server/engine/program/routine.h"
#include "server/engine/program/string_table.h"

namespace quern {

// Takes one request through a routine: it runs the stages, and follows the branches and loops. As
// it stands it serves a client. Rehearsals and profiles override how it plans and runs a stage.
class Interpreter {
 public:
  using Data = std::vector<Datum>;

  // The run fails soon after `has_left` returns true, even within a loop or a kernel. A client's
  // request has a budget of its own.
  Interpreter(PlanContext& context, std::function<bool()> has_left,
              MemoryBudget* request_memory = nullptr, Effort expected = {})
      : context_(context),
        has_left_(std::move(has_left)),
        request_memory_(request_memory),
        priority_(Priority::kRequest, &has_left_, expected) {}
  virtual ~Interpreter() = default;

  // Takes a datum for each input and variable, and gives one for each of the routine's results. In
  // both, strings are packed.
  absl::StatusOr<Data> Run(const Routine& routine, Data inputs);

  Itinerary& itinerary() { return itinerary_; }
  absl::Duration planning_time() const { return planning_time_; }
  // A request keeps its team from one stage to the next. The two figures below count it once it has
  // ended.
  void EndTurn() { turn_.reset(); }
  const CpuTurn::Usage& usage() const { return usage_; }
  // Spent waiting for a device or for memory.
  absl::Duration queueing_time() const { return queueing_time_ + usage_.waiting; }

 protected:
  virtual absl::StatusOr<SharedPlan> PlanFor(PlanCache& stage, const StageSignature& signature);
  virtual absl::Status Execute(PlanCache& stage, const Plan& plan,
                               std::span<const void* const> inputs, std::span<Output> outputs);
  // Is offered each body that the request passes over, with the inputs that it would have had.
  virtual absl::Status Skip(const Routine& /*body*/, std::span<const Datum> /*inputs*/) {
    return absl::OkStatus();
  }
  // A loop ends after this many trips, whatever its condition.
  virtual int64_t MaxTrips() const { return INT64_MAX; }

  // As Run, but with strings numbered.
  absl::StatusOr<Data> RunRoutine(const Routine& routine, Data inputs);
  absl::Status Proceed();
  MemoryBudget& memory() const {
    return request_memory_ ? *request_memory_ : context_.engine.cpu().memory();
  }

 private:
  using Part = Routine::Part;

  // Tries again while other requests have the memory that it needs, and may yet give it back.
  absl::Status OnceThereIsRoom(Turn::Work attempt);
  absl::StatusOr<Data> RunStage(const Part& part, Data inputs);
  absl::StatusOr<StageSignature> SignatureFor(const Part& part, Data& inputs);
  // Gives a growing tensor row-major bytes that the host can read.
  absl::Status MakeReadable(Datum& datum);
  StringTable& strings() { return strings_ ? *strings_ : strings_.emplace(memory()); }
  absl::StatusOr<Data> RunHostNode(const Part& part, Data inputs);
  absl::StatusOr<Data> RunIf(const Part& part, Data inputs);
  absl::StatusOr<Data> RunLoop(const Part& part, Data inputs);
  absl::StatusOr<Data> RunDeferred(const Part& part, Data inputs);

  PlanContext& context_;
  const std::function<bool()> has_left_;
  MemoryBudget* const request_memory_;
  const Priority priority_;
  CpuTurn::Usage usage_;
  std::optional<CpuTurn> turn_;
  absl::Time asked_ = absl::InfinitePast();
  Itinerary itinerary_;
  std::optional<StringTable> strings_;
  absl::Duration planning_time_, queueing_time_;
};

}  // namespace quern
