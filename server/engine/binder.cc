#include "server/engine/binder.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"

namespace quern {
namespace {

class Binder {
 public:
  Binder(PlanContext& context, const Binding& binding, Plan& plan)
      : context_(context),
        binding_(binding),
        plan_(plan),
        outline_(*plan.outline),
        schedule_(outline_.schedule) {}

  absl::Status Bind() && {
    // A plan like another is near its size, but any other must be known to fit before work is
    // spent.
    if (binding_.like == nullptr) {
      ABSL_RETURN_IF_ERROR(CheckFits(ActivationBytes()));
    }
    ABSL_RETURN_IF_ERROR(CheckTensorSizes());
    const size_t count = schedule_.forms.size();
    plan_.calls.resize(count);
    plan_.weights.resize(count);
    std::vector<FormMemory> needs(count);
    for (size_t form = 0; form < count; ++form) {
      if (outline_.steps_by_form[form].empty()) continue;
      const std::string& name = schedule_.steps[outline_.steps_by_form[form][0]].name;
      if (binding_.tuning != nullptr) {
        if (binding_.tuning->observer.cancelled()) return absl::CancelledError("cancelled");
        binding_.tuning->observer.progress(name, form, count);
      }
      ABSL_RETURN_IF_ERROR(BindForm(form)).SetPrepend()
          << ErrorPrefix(name, schedule_.forms[form].operations[0].op->name);
      const Call& call = *plan_.calls[form];
      needs[form] = {call.algorithm.workspace_bytes, call.algorithm.overwritable_inputs};
      plan_.provisional |= call.provisional;
    }
    std::optional<MemoryPlan> restacked;
    if (binding_.like != nullptr)
      restacked = binding_.like->memory.Restack(schedule_, plan_.shapes, needs);
    plan_.memory =
        restacked && CheckFits(restacked->arena_bytes()).ok()
            ? *std::move(restacked)
            : MemoryPlan::Create(schedule_, plan_.shapes, needs, context_.policy.optimize);
    return CheckFits(plan_.memory.arena_bytes());
  }

 private:
  using Offsets = absl::InlinedVector<int64_t, 8>;

  // The least that they can take. They come first, and workspaces get what they leave.
  const PerSide<int64_t>& ActivationBytes() {
    if (activation_bytes_) return *activation_bytes_;
    std::vector<FormMemory> needs;
    needs.reserve(schedule_.forms.size());
    for (uint64_t inputs : outline_.overwritable_inputs) needs.push_back({0, inputs});
    return activation_bytes_.emplace(
        MemoryPlan::LowerBounds(schedule_, plan_.shapes, needs, context_.policy.optimize));
  }

  absl::Status CheckTensorSize(std::string_view name, int64_t bytes) const {
    const int64_t most = context_.engine.limits().tensor_bytes;
    if (!binding_.runnable || bytes <= most) return absl::OkStatus();
    return absl::ResourceExhaustedError(
        absl::StrCat("tensor '", name, "' needs ", FormatBytes(bytes),
                     ", and --max-tensor-size is ", FormatBytes(most)));
  }

  absl::Status CheckTensorSizes() const {
    for (const Schedule::Buffer& buffer : schedule_.buffers)
      ABSL_RETURN_IF_ERROR(CheckTensorSize(buffer.name, buffer.Bytes(plan_.shapes)));
    // A broadcast takes no memory, but a kernel still walks all of it.
    for (const std::vector<size_t>& steps : outline_.steps_by_form) {
      if (steps.empty()) continue;
      const Schedule::Step& step = schedule_.steps[steps[0]];
      const Schedule::Form& form = schedule_.FormOf(step);
      for (size_t i = 0; i < form.input_count; ++i) {
        const Schedule::Buffer& buffer = schedule_.buffers[step.buffers[i]];
        const int64_t elements = ElementCount(plan_.shapes[form.tensors[i].layout].shape());
        ABSL_RETURN_IF_ERROR(CheckTensorSize(buffer.name, elements * buffer.element_bytes))
            << "that is as node '" << step.name << "' reads it";
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckFits(const PerSide<int64_t>& arena_bytes) const {
    for (Side side : {Side::kAccelerator, Side::kHost}) {
      if (!binding_.runnable || arena_bytes[side] == 0) continue;
      Device& device = context_.device(side);
      if (arena_bytes[side] <= device.AvailableBytes()) continue;
      const auto largest =
          std::ranges::max_element(schedule_.buffers, {}, [&](const Schedule::Buffer& own) {
            return own.kind == Schedule::Buffer::Kind::kArena && own.side == side
                       ? own.Bytes(plan_.shapes)
                       : -1;
          });
      return device.memory().Refusal(
          arena_bytes[side],
          absl::StrCat("the activations, of which '", largest->name, "' is the largest"));
    }
    return absl::OkStatus();
  }

  // For each form, the bytes that the weights of the forms after it have yet to take on its side.
  std::vector<int64_t> FindLaterWeightBytes() const {
    std::vector<int64_t> later(schedule_.forms.size());
    PerSide<int64_t> total;
    absl::flat_hash_set<size_t> counted;
    for (size_t form = later.size(); form-- > 0;) {
      const Side side = schedule_.forms[form].side;
      later[form] = total[side];
      for (size_t step : outline_.steps_by_form[form]) {
        for (size_t buffer : schedule_.steps[step].buffers) {
          const std::optional<Tensor>& constant = schedule_.buffers[buffer].constant;
          if (constant && constant->type().bytes() >= kNotableWeightBytes &&
              counted.insert(buffer).second &&
              !context_.weights.IsResident(context_.device(side), *constant, binding_.priority)) {
            total[side] += constant->type().bytes();
          }
        }
      }
    }
    return later;
  }

  Offsets InputOffsets(size_t form) const {
    const Schedule::Step& step = schedule_.steps[outline_.steps_by_form[form][0]];
    Offsets offsets(schedule_.forms[form].input_count);
    for (size_t i = 0; i < offsets.size(); ++i)
      offsets[i] = schedule_.OffsetBytes(step, i, plan_.shapes);
    return offsets;
  }

  Packing PackingOf(size_t step, const Candidate& algorithm, const std::string& recipe,
                    const Offsets& offsets) const {
    Packing packing{algorithm, recipe};
    for (size_t i = 0; i < offsets.size(); ++i) {
      const std::optional<Tensor>& constant =
          schedule_.buffers[schedule_.steps[step].buffers[i]].constant;
      if (algorithm.Packs(i) && constant) packing.sources.push_back({i, *constant, offsets[i]});
    }
    return packing;
  }

  // Leaves room for the later weights if it can, so that early layers do not take it all.
  Constraints ConstraintsFor(size_t form, const Problem& problem) {
    Constraints constraints = ConstraintsOf(context_.policy);
    // What else is loaded must not change a reproducible choice.
    if (context_.policy.reproducible) return constraints;
    const Side side = schedule_.forms[form].side;
    constraints.is_packed = [this, form, side, &problem](const Candidate& algorithm) {
      if (algorithm.packed_inputs == 0) return false;
      const Offsets offsets = InputOffsets(form);
      const std::string recipe = Packing::Recipe(problem, algorithm, offsets);
      return context_.weights.IsPacked(
          context_.device(side),
          PackingOf(outline_.steps_by_form[form][0], algorithm, recipe, offsets),
          binding_.priority);
    };
    if (!binding_.runnable) return constraints;
    if (later_weight_bytes_.empty()) later_weight_bytes_ = FindLaterWeightBytes();
    const int64_t spare = context_.device(side).AvailableBytes() - ActivationBytes()[side] -
                          largest_workspace_bytes_[side] - later_weight_bytes_[form];
    constraints.available_bytes = std::max<int64_t>(spare, 0);
    constraints.steps = CountDistinctWeights(form);
    return constraints;
  }

  // Steps that read the same weights pack them once.
  int64_t CountDistinctWeights(size_t form) const {
    const std::vector<Schedule::Form::Operand>& tensors = schedule_.forms[form].tensors;
    const auto weight = std::ranges::find_if(tensors, &Schedule::Form::Operand::constant);
    if (weight == tensors.end()) return 1;
    absl::flat_hash_set<size_t> buffers;
    for (size_t step : outline_.steps_by_form[form])
      buffers.insert(schedule_.steps[step].buffers[weight - tensors.begin()]);
    return std::ssize(buffers);
  }

  absl::Status BindForm(size_t index) {
    const Schedule::Form& form = schedule_.forms[index];
    const Plan* like = binding_.like;
    std::shared_ptr<const Call>& call = plan_.calls[index];
    if (like != nullptr && !(like->calls[index]->provisional && binding_.tuning != nullptr) &&
        form.IsSameFor(plan_.shapes, like->shapes)) {
      call = like->calls[index];
      plan_.weights[index] = like->weights[index];
      return absl::OkStatus();
    }
    if (form.is_transfer) {
      call = std::make_shared<const Call>(form.ToProblem(plan_.shapes), Candidate{.id = "transfer"},
                                          "crosses devices");
      return absl::OkStatus();
    }
    const auto constraints = [&](const Problem& problem) { return ConstraintsFor(index, problem); };
    ABSL_ASSIGN_OR_RETURN(
        call, context_.calls.Get(form.ToProblem(plan_.shapes),
                                 {context_.engine.selector(context_.device(form.side)),
                                  outline_.pins[index], constraints, binding_.tuning,
                                  binding_.priority, binding_.runnable, binding_.afresh}));
    if (like != nullptr && call->algorithm.naive() && !like->calls[index]->algorithm.naive() &&
        binding_.tuning == nullptr) {
      return absl::FailedPreconditionError("another outline may find a better kernel");
    }
    int64_t& workspace_bytes = largest_workspace_bytes_[form.side];
    workspace_bytes = std::max(workspace_bytes, call->algorithm.workspace_bytes);
    return binding_.runnable ? PlaceWeights(index) : absl::OkStatus();
  }

  // Puts the constants of a form's steps where its kernel reads them.
  absl::Status PlaceWeights(size_t form) {
    const Call& call = *plan_.calls[form];
    const Offsets offsets = InputOffsets(form);
    std::string recipe = call.algorithm.packed_inputs == 0
                             ? ""
                             : Packing::Recipe(call.problem, call.algorithm, offsets);
    if (binding_.like != nullptr && binding_.like->weights[form]->recipe == recipe) {
      plan_.weights[form] = binding_.like->weights[form];
      return absl::OkStatus();
    }
    Plan::FormWeights weights{std::move(recipe)};
    Device& device = context_.device(schedule_.forms[form].side);
    for (size_t step : outline_.steps_by_form[form]) {
      const std::vector<size_t>& buffers = schedule_.steps[step].buffers;
      Plan::StepWeights& own = weights.steps.emplace_back();
      if (call.algorithm.packed_inputs != 0) {
        ABSL_ASSIGN_OR_RETURN(own.packed,
                              context_.weights.Packed(
                                  device, PackingOf(step, call.algorithm, weights.recipe, offsets),
                                  *call.kernel, buffers.size(), binding_.priority));
      }
      for (size_t i = 0; i < offsets.size(); ++i) {
        const std::optional<Tensor>& constant = schedule_.buffers[buffers[i]].constant;
        if (!constant || call.algorithm.Packs(i)) continue;
        own.plain.resize(offsets.size());
        ABSL_ASSIGN_OR_RETURN(own.plain[i],
                              context_.weights.Plain(device, *constant, binding_.priority));
      }
    }
    plan_.weights[form] = std::make_shared<const Plan::FormWeights>(std::move(weights));
    return absl::OkStatus();
  }

  // Smaller ones are not worth looking up.
  static constexpr int64_t kNotableWeightBytes = 16 << 10;

  PlanContext& context_;
  const Binding& binding_;
  Plan& plan_;
  const Outline& outline_;
  const Schedule& schedule_;
  // These two are worked out only if an algorithm has to be chosen.
  std::optional<PerSide<int64_t>> activation_bytes_;
  std::vector<int64_t> later_weight_bytes_;
  PerSide<int64_t> largest_workspace_bytes_;
};

}  // namespace

absl::StatusOr<Plan> Bind(PlanContext& context, std::shared_ptr<const Outline> outline,
                          Shapes shapes, const StageSignature& signature, const Binding& binding) {
  Plan plan{.cpu = &context.engine.cpu(),
            .accelerator = context.accelerator,
            .outline = std::move(outline),
            .signature = std::make_shared<const StageSignature>(signature),
            .shapes = std::move(shapes),
            .poisoned = context.policy.poison};
  plan.provisional = plan.outline->provisional;
  ABSL_RETURN_IF_ERROR(Binder(context, binding, plan).Bind());
  return plan;
}

}  // namespace quern
