#include "server/engine/outline.h"

#include "absl/container/node_hash_map.h"
#include "graph/scheduling/offload.h"
#include "graph/scheduling/placement.h"
#include "graph/scheduling/schedule_builder.h"
#include "server/engine/referee.h"

namespace quern {
namespace {

// Tells how well the devices of a model run a problem. Each distinct problem is listed once.
class SupportSurvey {
 public:
  struct Finding {
    Support support = Support::kNone;
    // Of the heuristic's choice under no constraints.
    uint64_t overwritable_inputs = 0;
    // The heuristic's choice under the policy. Empty if the policy allows none.
    std::string algorithm;
    // Of that one.
    double estimated_seconds = 0;
  };

  explicit SupportSurvey(const PlanContext& context) : context_(context) {}

  const Finding& On(Side side, const Problem& problem) {
    const auto [entry, added] = findings_[side].try_emplace(problem.Key());
    Finding& finding = entry->second;
    if (!added) return finding;
    const std::vector<Candidate> candidates =
        context_.device(side).ListCandidates(problem, Device::Listing::kForHeuristic);
    if (std::ranges::none_of(candidates, &Candidate::usable)) return finding;
    const Candidate& best = *Rank(candidates, {})->front();
    finding.support = best.naive()                                 ? Support::kReferenceOnly
                      : IsForeign(best, FindReference(candidates)) ? Support::kForeign
                                                                   : Support::kTuned;
    finding.overwritable_inputs = best.overwritable_inputs;
    if (const auto allowed = Rank(candidates, ConstraintsOf(context_.policy)); allowed.ok()) {
      finding.algorithm = allowed->front()->id;
      finding.estimated_seconds = allowed->front()->estimated_seconds;
    }
    return finding;
  }

  Side SideFor(const Problem& problem) {
    // The check against the CPU compares one output, whose size it must know.
    const bool accelerated = context_.accelerator != nullptr && problem.output_count() == 1 &&
                             IsStatic(problem.output().layout.shape()) &&
                             !On(Side::kAccelerator, problem).algorithm.empty();
    return accelerated ? Side::kAccelerator : Side::kHost;
  }

  Support SupportFor(const Problem& problem) {
    const Side side = SideFor(problem);
    const Finding& finding = On(side, problem);
    // Its parts may have algorithms that the policy allows.
    if (problem.operations.size() > 1 && finding.algorithm.empty()) return Support::kNone;
    if (side == context_.device().side() || finding.support == Support::kNone)
      return finding.support;
    return finding.support == Support::kReferenceOnly ? Support::kFallbackToReference
                                                      : Support::kFallback;
  }

 private:
  const PlanContext& context_;
  PerSide<absl::node_hash_map<std::string, Finding>> findings_;
};

class Outliner {
 public:
  Outliner(const PlanContext& context, const Graph& stage, const Tuner::Conditions* tuning)
      : context_(context),
        policy_(context.policy),
        stage_(stage),
        survey_(context),
        referee_(context, tuning) {}

  absl::Status Draw(const StageSignature& signature, Outline& outline) {
    if (policy_.reproducible) PinAsForOneSample(signature);
    for (const auto& [node, algorithm] : policy_.pins) pins_[node] = {algorithm};
    ABSL_RETURN_IF_ERROR(BuildOnDevices(signature, outline));
    Schedule& schedule = outline.schedule;
    outline.pins.resize(schedule.forms.size());
    for (Schedule::Step& step : schedule.steps) {
      const auto pin = pins_.find(step.name);
      if (pin == pins_.end()) continue;
      Schedule::Form own = schedule.FormOf(step);
      schedule.forms.push_back(std::move(own));
      outline.pins.emplace_back(pin->second);
      step.form = schedule.forms.size() - 1;
    }
    outline.steps_by_form.resize(schedule.forms.size());
    for (size_t i = 0; i < schedule.steps.size(); ++i) {
      std::vector<size_t>& alike = outline.steps_by_form[schedule.steps[i].form];
      outline.places_in_form.push_back(alike.size());
      alike.push_back(i);
    }
    for (const Schedule::Form& form : schedule.forms) {
      outline.overwritable_inputs.push_back(
          form.is_transfer
              ? 0
              : survey_.On(form.side, form.ToProblem(Shapes(outline.rules))).overwritable_inputs);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Build(const StageSignature& signature, bool channels_last, Outline& outline) {
    const OperatorRegistry& operators = context_.engine.operators();
    ABSL_ASSIGN_OR_RETURN(Specialization special, Specialize(stage_, signature, operators));
    const Oracles oracles{std::bind_front(&SupportSurvey::SupportFor, &survey_),
                          std::bind_front(&Referee::Splits, &referee_), channels_last};
    outline.schedule = BuildSchedule(special, operators, oracles, policy_.optimize);
    outline.provisional = referee_.provisional();
    outline.rules = std::move(special.rules);
    outline.growing = signature.growing;
    outline.resident = signature.resident;
    for (Schedule::Form& form : outline.schedule.forms)
      form.side = context_.accelerator ? survey_.SideFor(form.ToProblem(Shapes(outline.rules)))
                                       : Side::kHost;
    return CheckPins(special.graph, outline.schedule);
  }

  // The accelerator's own estimates, added up.
  double EstimateSeconds(const Outline& outline) {
    // For steps that give none. Those that only move data are far quicker than reference kernels.
    constexpr double kLaunchSeconds = 3e-6, kFlopsPerSecond = 1e12, kElementsPerSecond = 2e11;
    double seconds = 0;
    for (const Schedule::Step& step : outline.schedule.steps) {
      const Schedule::Form& form = outline.schedule.FormOf(step);
      const Problem problem = form.ToProblem(Shapes(outline.rules));
      const double own =
          form.side == Side::kHost ? 0 : survey_.On(form.side, problem).estimated_seconds;
      const auto elements = static_cast<double>(ElementCount(problem.output().layout.shape()));
      seconds += own > 0 ? own
                         : kLaunchSeconds + std::max(problem.Flops() / kFlopsPerSecond,
                                                     elements / kElementsPerSecond);
    }
    return seconds;
  }

  static bool HasConvolution(const Schedule& schedule) {
    return std::ranges::any_of(schedule.forms, [](const Schedule::Form& form) {
      return form.side == Side::kAccelerator && form.operations[0].op->name == "Convolution" &&
             form.tensors[0].data_type == DataType::kFloat32;
    });
  }

  // Tensor cores want channels last, but without them a library may want rows.
  void TryRowMajorImages(const StageSignature& signature, Outline& outline) {
    constexpr double kClearWin = 1.05;
    // A sample's bits must not depend on its batch, as this choice does.
    if (policy_.precision != Policy::Precision::kFloat32 || policy_.reproducible ||
        !HasConvolution(outline.schedule))
      return;
    Outline other;
    if (Build(signature, /*channels_last=*/false, other).ok() &&
        EstimateSeconds(other) * kClearWin < EstimateSeconds(outline))
      outline = std::move(other);
  }

  absl::Status BuildOnDevices(const StageSignature& signature, Outline& outline) {
    ABSL_RETURN_IF_ERROR(Build(signature, /*channels_last=*/true, outline));
    if (context_.accelerator == nullptr) return absl::OkStatus();
    TryRowMajorImages(signature, outline);
    // A lost device lists nothing, which is no reason to fall back.
    ABSL_RETURN_IF_ERROR(context_.accelerator->health().status());
    Schedule& schedule = outline.schedule;
    const Shapes sample(outline.rules);
    for (Schedule::Buffer& buffer : schedule.buffers) {
      if (buffer.growth_axis || (buffer.kind == Schedule::Buffer::Kind::kInput &&
                                 signature.resident.contains(buffer.position)))
        buffer.side = Side::kAccelerator;
    }
    if (policy_.fallback && policy_.weigh_transfers && !policy_.reproducible) {
      outline.is_cheaper_on_host = IsCheaperOnHost(schedule, sample);
      KeepCheapStepsOnHost(schedule, sample, [&](const Schedule::Step& step) {
        return !policy_.pins.contains(step.name) &&
               !survey_.On(Side::kHost, schedule.FormOf(step).ToProblem(sample)).algorithm.empty();
      });
    }
    Offload(schedule, sample, context_.engine.operators());
    if (const std::string fallbacks = outline.ListHostSteps();
        !policy_.fallback && !fallbacks.empty()) {
      return Unimplemented("fallback is off, and ", context_.accelerator->name(),
                           " has no algorithm for ", fallbacks);
    }
    return absl::OkStatus();
  }

  absl::Status CheckPins(const Graph& graph, const Schedule& schedule) const {
    for (const Node& node : graph.nodes) {
      if (policy_.pins.contains(node.name) && graph.values[node.output()].type.elements() != 0 &&
          std::ranges::count(schedule.steps, node.name, &Schedule::Step::name) == 0) {
        return CannotPin(node.name);
      }
    }
    return absl::OkStatus();
  }

  // A sample keeps its bits in any batch if each node runs what it would run for one sample.
  void PinAsForOneSample(StageSignature signature) {
    for (size_t i = 0; i < signature.shapes.size(); ++i) {
      const Dims& declared = stage_.values[stage_.inputs[i]].type.shape;
      Dims& shape = signature.shapes[i];
      if (!declared.empty() && declared[0] == kOpen && !shape.empty()) shape[0] = 1;
    }
    Outline single;
    // Then the first axis is no batch.
    if (!BuildOnDevices(signature, single).ok()) return;
    for (const Schedule::Step& step : single.schedule.steps) {
      const Schedule::Form& form = single.schedule.FormOf(step);
      if (form.is_transfer) continue;
      const std::string& algorithm =
          survey_.On(form.side, form.ToProblem(Shapes(single.rules))).algorithm;
      if (!algorithm.empty()) pins_[step.name] = {algorithm, /*is_for_one_sample=*/true};
    }
  }

  const PlanContext& context_;
  const Policy& policy_;
  const Graph& stage_;
  SupportSurvey survey_;
  Referee referee_;
  // By the name of their step.
  absl::flat_hash_map<std::string, Pin> pins_;
};

}  // namespace

absl::Status CannotPin(std::string_view node) {
  return InvalidArgument("cannot pin '", node, "': no node of that name starts a kernel; ",
                         "`quern profile` lists those that do");
}

absl::StatusOr<std::shared_ptr<const Outline>> Outline::Create(const PlanContext& context,
                                                               const Graph& stage,
                                                               const StageSignature& signature,
                                                               const Tuner::Conditions* tuning) {
  auto outline = std::make_shared<Outline>();
  ABSL_RETURN_IF_ERROR(Outliner(context, stage, tuning).Draw(signature, *outline));
  return outline;
}

std::optional<Shapes> Outline::ShapesFor(const StageSignature& signature) const {
  // Whether layers are joined, and how tensors are best stacked, depends on their sizes. The factor
  // is a little over two, so that an extent can double although some tensors grow faster.
  constexpr double kMaxFactor = 2.5;
  // Below this everything fits in the caches, and all sizes are one class.
  constexpr double kSmallBytes = 2 << 20;
  if (signature.growing != growing || signature.resident != resident) return std::nullopt;
  const double sample_bytes = std::max(Shapes(rules).tensor_bytes(), kSmallBytes);
  const double min_bytes = sample_bytes / kMaxFactor;
  return Shapes::Bind(rules, signature, min_bytes > kSmallBytes ? min_bytes : 0,
                      sample_bytes * kMaxFactor);
}

std::string Outline::ListHostSteps() const {
  constexpr int kMostListed = 8;
  std::string list;
  int count = 0;
  for (const Schedule::Step& step : schedule.steps) {
    const Schedule::Form& form = schedule.FormOf(step);
    if (form.side != Side::kHost || form.is_cheaper_on_host || ++count > kMostListed) continue;
    absl::StrAppend(&list, count > 1 ? ", '" : "'", step.name, "' (", form.operations[0].op->name,
                    " of ", form.tensors[0].data_type, ")");
  }
  if (count > kMostListed) absl::StrAppend(&list, " and ", count - kMostListed, " more");
  return list;
}

}  // namespace quern
