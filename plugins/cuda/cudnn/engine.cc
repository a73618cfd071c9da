#include "plugins/cuda/cudnn/engine.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <map>

#include "plugins/sdk/algorithm.h"

namespace quern::cuda {
namespace {

// Of each precision. Each costs a trial, and those that are compiled late a second more.
constexpr int kMostPrecompiled = 6, kMostCompiledLate = 1;

// cuDNN says "not supported" by failing, at any step. Only a shortage of memory is no such answer.
template <typename Body>
void UnlessUnsupported(std::string& first_refusal, Body body) {
  try {
    body();
  } catch (const sdk::Error& error) {
    if (error.status() == QUERN_RESOURCE_EXHAUSTED) throw;
    if (first_refusal.empty()) first_refusal = error.what();
  }
}

std::vector<Descriptor> Configurations(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.Link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
      .Set(CUDNN_ATTR_ENGINEHEUR_MODE, mode)
      .Finalize();
  return heuristic.GetLinked(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                             heuristic.CountLinked(CUDNN_ATTR_ENGINEHEUR_RESULTS));
}

// Empty for an engine that is never wanted.
std::optional<Engine::Traits> ReadNotes(const Descriptor& engine, const Layer& layer) {
  const auto numerical = engine.GetAll<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const auto behavior = engine.GetAll<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                                  CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  const auto has = [&](cudnnBackendNumericalNote_t note) {
    return std::ranges::count(numerical, note) != 0;
  };
  // The first loses float32's range, and the second loses digits that no option gives up.
  if (has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) ||
      has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION)) {
    return {};
  }
  // These let inputs from outside an output's window into it.
  constexpr cudnnBackendNumericalNote_t kTransforms[] = {
      CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD,
      CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6,
      CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13};
  if (std::ranges::any_of(kTransforms, has)) return {};
  // Without this note, a fused ReLU may turn NaN into 0.
  if (layer.clamps() && !has(CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP)) return {};
  Engine::Traits traits{
      // On float32, tensor cores mean TF32.
      .reduced_precision = has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) && !layer.is_float16,
      .deterministic = !has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC),
      .compiled_late = std::ranges::count(behavior, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) != 0};
  // Only the compiled engines are documented to honour ReLU's upper bound.
  if (std::isfinite(layer.high) && !traits.compiled_late) return {};
  return traits;
}

std::string NameOf(const Descriptor& configuration, const Descriptor& engine) {
  std::map<int, int64_t> knobs;
  for (const Descriptor& knob :
       configuration.GetLinked(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                               CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    knobs[knob.Get<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE)] =
        knob.Get<int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE);
  }
  std::string name = std::format("engine{}", engine.Get<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
  for (const auto& [knob, value] : knobs) name += std::format("_k{}v{}", knob, value);
  return name;
}

}  // namespace

Engine::Found Engine::Find(const Layer& layer, cudnnHandle_t handle, bool include_compiled_late) {
  Found found;
  std::vector<std::shared_ptr<Engine>>& engines = found.engines;
  const auto consider = [&](const Descriptor& configuration, bool last_resort) {
    const Descriptor described =
        configuration.GetLinked(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
            .at(0);
    std::optional<Traits> traits = ReadNotes(described, layer);
    if (!traits) return;
    const int64_t alike = std::ranges::count_if(engines, [&](const auto& other) {
      return other->traits_.reduced_precision == traits->reduced_precision &&
             other->traits_.compiled_late == traits->compiled_late;
    });
    if (alike >= (!traits->compiled_late  ? kMostPrecompiled
                  : include_compiled_late ? kMostCompiledLate
                                          : 0))
      return;
    traits->name = NameOf(configuration, described);
    traits->last_resort = last_resort;
    if (std::ranges::any_of(engines,
                            [&](const auto& other) { return other->traits_.name == traits->name; }))
      return;
    const auto engine = std::make_shared<Engine>(configuration, *traits);
    if (traits->compiled_late) {
      engine->traits_.workspace_bytes =
          configuration.Get<int64_t>(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE);
    } else {
      engine->plan_ = engine->BuildPlan(handle);
      engine->traits_.workspace_bytes =
          engine->plan_->Get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
    }
    engines.push_back(engine);
  };
  for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    UnlessUnsupported(found.refusal, [&] {
      for (const Descriptor& configuration : Configurations(layer.BuildGraph(handle), mode))
        UnlessUnsupported(found.refusal,
                          [&] { consider(configuration, mode == CUDNN_HEUR_MODE_FALLBACK); });
    });
  }
  return found;
}

Descriptor Engine::BuildPlan(cudnnHandle_t handle) const {
  return Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
      .Link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration_})
      .Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle)
      .Finalize();
}

void Engine::MakeReady(cudnnHandle_t handle) {
  const std::scoped_lock lock(mutex_);
  if (plan_) return;
  std::string refusal;
  UnlessUnsupported(refusal, [&] {
    const Descriptor plan = BuildPlan(handle);
    if (plan.Get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) <= traits_.workspace_bytes)
      plan_ = plan;
  });
  if (plan_) return;
  throw sdk::Error(QUERN_UNIMPLEMENTED,
                   refusal.empty() ? "once compiled, it wants more workspace" : refusal);
}

void Engine::Run(cudnnHandle_t handle, std::span<const int64_t> ids, std::span<void* const> tensors,
                 void* workspace) {
  Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  arguments.SetAll(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .SetAll(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, tensors)
      .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace)
      .Finalize();
  const std::scoped_lock lock(mutex_);
  Check(cudnnBackendExecute(handle, plan_->get(), arguments.get()), "run a convolution");
}

}  // namespace quern::cuda
