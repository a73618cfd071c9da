#include "server/engine/program/profiler.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "server/engine/tuning/tournament.h"

namespace quern {
namespace {

// For each problem, so that a busy device cannot keep a profile from finishing.
constexpr absl::Duration kMeasuringTime = absl::Seconds(20);

using Entries = std::vector<StepProfile::Entry>;

absl::StatusOr<Entries> ProfileCandidates(Selector& selector, const Problem& problem,
                                          const Constraints& constraints, double seconds_in_plan,
                                          const Tuner::Conditions& conditions) {
  const std::vector<Candidate> candidates = selector.device().ListCandidates(problem);
  const CandidateList ranking = Rank(candidates, constraints).value_or(CandidateList());
  const CandidateList contenders = Contenders(ranking);
  // The times of a wider class were taken at other extents, so they are not shown.
  Trials trials = selector.cache().Find(problem.ToString());
  const bool measured = std::ranges::all_of(contenders, [&](const Candidate* contender) {
    const Trial* trial = FindTrial(trials, contender->id);
    return trial != nullptr && trial->outcome != Trial::Outcome::kUntimed;
  });
  if (contenders.size() == 1) {
    // With nothing to compare, its time in the plan serves.
    trials = {{contenders[0]->id, Trial::Outcome::kTimed, seconds_in_plan}};
  } else if (!measured) {
    ABSL_ASSIGN_OR_RETURN(trials,
                          selector.tuner().Measure(problem, candidates, contenders, conditions));
  }
  Entries entries;
  for (const Candidate& candidate : candidates) {
    StepProfile::Entry& entry =
        entries.emplace_back(candidate, std::nullopt, constraints.Rejection(candidate));
    if (!entry.rejection.empty()) continue;
    const Trial* trial = FindTrial(trials, candidate.id);
    if (trial == nullptr) {
      entry.rejection = "is the reference, and is not timed";
    } else if (trial->outcome == Trial::Outcome::kTimed) {
      entry.seconds = trial->seconds;
    } else {
      entry.rejection = trial->note;
    }
  }
  std::ranges::stable_sort(entries, {}, [](const StepProfile::Entry& entry) {
    return std::pair(!entry.seconds, entry.seconds);
  });
  return entries;
}

// The times of each step in several runs of one request.
class Timesheet {
 public:
  void BeginRun() { ++run_count_; }
  size_t run_count() const { return run_count_; }
  size_t stage_count() const { return stages_.size(); }

  void Add(PlanCache& stage, const Plan& plan, std::span<const double> seconds, int64_t runs) {
    const size_t number =
        stages_.try_emplace(stage.shared_from_this(), stages_.size()).first->second;
    // Outlines differ in their steps, and several copies of a tensor have one name.
    absl::flat_hash_map<std::string_view, int> repeats;
    for (size_t i = 0; i < seconds.size(); ++i) {
      const Schedule::Step& step = plan.StepAt(i);
      Row& row = rows_[RowFor({&stage, step.name, repeats[step.name]++}, number)];
      if (!row.profile.call) {
        row.profile.call = plan.calls[step.form];
        row.profile.device = &plan.device(plan.FormAt(i).side);
      }
      Count(row, seconds[i] * static_cast<double>(runs), runs);
      if (run_count_ == 1)
        row.profile.flops += plan.CallAt(i).problem.Flops() * static_cast<double>(runs);
    }
  }

  void AddHostNodes(const Itinerary& itinerary) {
    size_t number = 0;
    for (const Itinerary::Stop& stop : itinerary.stops()) {
      if (stop.stage && stages_.contains(stop.stage)) number = stages_[stop.stage];
      if (!stop.host) continue;
      Row& row = rows_[RowFor({stop.host.get(), stop.host->node.name, 0}, number)];
      row.profile.host = stop.host;
      Count(row, std::max(absl::ToDoubleSeconds(stop.host_time), 1e-9), stop.runs);
    }
  }

  std::vector<StepProfile> Medians() && {
    std::vector<StepProfile> steps;
    for (Row& row : rows_) {
      std::erase(row.samples, 0.0);
      steps.emplace_back(std::move(row.profile)).seconds = Median(row.samples);
    }
    std::ranges::stable_sort(steps, {}, &StepProfile::stage);
    return steps;
  }

 private:
  struct Row {
    StepProfile profile;
    std::vector<double> samples;
  };
  using RowKey = std::tuple<const void*, std::string, int>;

  size_t RowFor(RowKey key, size_t stage) {
    const auto [entry, added] = row_numbers_.try_emplace(std::move(key), rows_.size());
    if (added) rows_.push_back({{.name = std::get<std::string>(entry->first), .stage = stage}});
    return entry->second;
  }

  void Count(Row& row, double seconds, int64_t runs) const {
    row.samples.resize(run_count_);
    row.samples.back() += seconds;
    if (run_count_ == 1 || row.profile.runs == 0) row.profile.runs += runs;
  }

  size_t run_count_ = 0;
  std::vector<Row> rows_;
  absl::flat_hash_map<RowKey, size_t> row_numbers_;
  absl::flat_hash_map<std::shared_ptr<PlanCache>, size_t> stages_;
};

class TimedRun final : public Inspector {
 public:
  TimedRun(PlanContext& context, const Observer& observer, Previews& previews, Timesheet& sheet,
           bool is_made_up)
      : Inspector(context, observer, previews), sheet_(sheet), is_made_up_(is_made_up) {}

  // Runs each stage of an earlier request by itself, on zeros.
  absl::Status Retrace(const Itinerary& earlier) {
    for (const Itinerary::Stop& stop : earlier.stops()) {
      ABSL_RETURN_IF_ERROR(Proceed());
      if (!stop.stage) continue;
      ABSL_ASSIGN_OR_RETURN(const SharedPlan plan, PlanFor(*stop.stage, *stop.signature));
      ABSL_ASSIGN_OR_RETURN(const std::vector<double> seconds, plan->TimeStepsOnZeros());
      sheet_.Add(*stop.stage, *plan, seconds, stop.runs);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Execute(PlanCache& stage, const Plan& plan, std::span<const void* const> inputs,
                       std::span<Output> outputs) override {
    ABSL_RETURN_IF_ERROR(Proceed());
    ABSL_ASSIGN_OR_RETURN(const std::vector<double> seconds,
                          plan.TimeSteps(inputs, outputs, is_made_up_));
    sheet_.Add(stage, plan, seconds, 1);
    const auto is_missing = [](const Output& output) { return !IsStatic(output.type.shape); };
    return std::ranges::any_of(outputs, is_missing)
               ? InvalidArgument("a search rejects the made-up data")
               : absl::OkStatus();
  }
  // Made-up data may never meet a loop's condition.
  int64_t MaxTrips() const override { return is_made_up_ ? 100 : INT64_MAX; }

  Timesheet& sheet_;
  const bool is_made_up_;
};

absl::Status TimeOnce(const Program::Placed& program, const Subject& subject,
                      const Observer& observer, Inspector::Previews& previews, Timesheet& sheet,
                      RequestProfile& profile) {
  sheet.BeginRun();
  const auto* inputs = std::get_if<Program::Inputs>(&subject);
  TimedRun run(program.context, observer, previews, sheet, /*is_made_up=*/inputs == nullptr);
  const Itinerary* itinerary = &run.itinerary();
  if (inputs != nullptr) {
    ABSL_RETURN_IF_ERROR(run.Run(program.routine, program.Arguments(*inputs)).status());
  } else if (const auto* shapes = std::get_if<Signature>(&subject)) {
    const int value = program.routine.parts.size() > 1 ? 1 : 0;
    ABSL_ASSIGN_OR_RETURN(Interpreter::Data arguments, program.MadeUpArguments(*shapes, value));
    const absl::Status status = run.Run(program.routine, std::move(arguments)).status();
    if (!absl::IsInvalidArgument(status) || sheet.stage_count() == 0) {
      ABSL_RETURN_IF_ERROR(status);
    }
    if (!status.ok())
      profile.unreached_stages =
          std::max(CountStages(program.routine), sheet.stage_count()) - sheet.stage_count();
  } else {
    itinerary = std::get<std::shared_ptr<const Itinerary>>(subject).get();
    ABSL_RETURN_IF_ERROR(run.Retrace(*itinerary));
  }
  sheet.AddHostNodes(*itinerary);
  profile.planning_time = itinerary->planning_time();
  return absl::OkStatus();
}

absl::Status AddCandidates(const PlanContext& context, std::span<StepProfile> steps,
                           const Observer& observer) {
  std::map<std::string, const Entries*> seen;
  for (StepProfile& step : steps) {
    if (observer.cancelled()) return absl::CancelledError("cancelled");
    observer.progress(step.name, &step - steps.data(), steps.size());
    if (!step.call || !step.call->kernel) continue;
    const auto [first, added] = seen.try_emplace(step.call->problem.ToString(), &step.candidates);
    const Tuner::Conditions conditions{{Priority::kBackground, &observer.cancelled},
                                       context.weight_bytes,
                                       absl::Now() + kMeasuringTime,
                                       observer};
    ABSL_ASSIGN_OR_RETURN(
        step.candidates,
        added ? ProfileCandidates(context.engine.selector(*step.device), step.call->problem,
                                  step.call->constraints,
                                  step.seconds / static_cast<double>(step.runs), conditions)
              : *first->second);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RequestProfile> ProfileRequest(const Program::Placed& program,
                                              const Subject& subject, const Observer& observer) {
  constexpr size_t kMinRuns = 3, kMaxRuns = 21;
  // Whatever it packs for plans of its own goes when they do.
  const absl::Cleanup drop_weights = [&] { program.context.weights.DropSuperseded(); };
  const absl::Time deadline = absl::Now() + absl::Seconds(2);
  RequestProfile profile;
  Inspector::Previews previews;
  Timesheet sheet;
  while (sheet.run_count() < kMinRuns || (sheet.run_count() < kMaxRuns && absl::Now() < deadline)) {
    observer.progress("whole runs", sheet.run_count(), kMaxRuns);
    ABSL_RETURN_IF_ERROR(TimeOnce(program, subject, observer, previews, sheet, profile));
  }
  profile.steps = std::move(sheet).Medians();
  ABSL_RETURN_IF_ERROR(AddCandidates(program.context, profile.steps, observer));
  return profile;
}

}  // namespace quern
