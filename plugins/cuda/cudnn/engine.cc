#include "plugins/cuda/cudnn/engine.h"

#include <algorithm>
#include <format>
#include <map>
#include <sstream>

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

Descriptor BuildGraph(const Task& task, const Target& target) {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.Link(CUDNN_ATTR_OPERATIONGRAPH_OPS,
             std::visit([](const auto& own) { return own.Operations(); }, task));
  if (!target.described) graph.Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, target.handle);
  return graph.Finalize();
}

std::vector<Descriptor> Configurations(const Descriptor& graph, const Target& target,
                                       cudnnBackendHeurMode_t mode) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  if (target.described) heuristic.Link(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, {*target.described});
  heuristic.Link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
      .Set(CUDNN_ATTR_ENGINEHEUR_MODE, mode)
      .Finalize();
  return heuristic.GetLinked(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                             heuristic.CountLinked(CUDNN_ATTR_ENGINEHEUR_RESULTS));
}

// Empty for an engine that is never wanted.
std::optional<Engine::Traits> ReadNotes(const Descriptor& engine, const Task& task) {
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
  const Layer* layer = std::get_if<Layer>(&task);
  const QuernDataType type = std::visit([](const auto& own) { return own.type; }, task);
  return Engine::Traits{
      .uses_tensor_cores = has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE),
      // On float32, tensor cores mean TF32.
      .reduced_precision = has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) && type == QUERN_FLOAT32,
      .deterministic = !has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC),
      .compiled_late = std::ranges::count(behavior, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) != 0,
      .may_lose_nan =
          layer != nullptr && layer->has_relu && !has(CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP)};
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

// The reverse of NameOf.
Descriptor ConfigurationNamed(std::string name, const Descriptor& graph, const Target& target) {
  std::ranges::replace_if(name, [](char c) { return c != '-' && (c < '0' || c > '9'); }, ' ');
  std::istringstream numbers(name);
  int64_t index = -1;
  numbers >> index;
  Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  if (target.described) engine.Link(CUDNN_ATTR_ENGINE_DEVICEPROP, {*target.described});
  engine.Link(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, {graph})
      .Set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, index)
      .Finalize();
  std::vector<Descriptor> knobs;
  for (int64_t knob = 0, value = 0; numbers >> knob >> value;) {
    knobs.emplace_back(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
        .Set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, static_cast<cudnnBackendKnobType_t>(knob))
        .Set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, value)
        .Finalize();
  }
  Descriptor configuration(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  if (!knobs.empty()) configuration.Link(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, knobs);
  return configuration.Link(CUDNN_ATTR_ENGINECFG_ENGINE, {engine}).Finalize();
}

// Null for an engine that is never wanted.
std::shared_ptr<Engine> EngineOf(const Descriptor& configuration, const Task& task,
                                 bool last_resort) {
  const Descriptor engine =
      configuration.GetLinked(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
          .at(0);
  std::optional<Engine::Traits> traits = ReadNotes(engine, task);
  if (!traits) return nullptr;
  traits->name = NameOf(configuration, engine);
  traits->last_resort = last_resort;
  return std::make_shared<Engine>(configuration, *std::move(traits));
}

bool AddsSomething(const Engine::Traits& traits, std::span<const std::shared_ptr<Engine>> found) {
  int alike = 0;
  for (const std::shared_ptr<Engine>& engine : found) {
    const Engine::Traits& other = engine->traits();
    // A fallback is not worth a second of compiling beside an engine that needs none.
    if (other.name == traits.name ||
        (traits.compiled_late && traits.last_resort && !other.compiled_late))
      return false;
    alike += static_cast<int>(other.reduced_precision == traits.reduced_precision &&
                              other.compiled_late == traits.compiled_late &&
                              other.may_lose_nan == traits.may_lose_nan);
  }
  return alike < (traits.compiled_late ? kMostCompiledLate : kMostPrecompiled);
}

}  // namespace

void Engine::Measure(const Target& target) {
  if (!traits_.compiled_late) plan_ = BuildPlan(target);
  traits_.workspace_bytes = plan_
                                ? plan_->Get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
                                : configuration_.Get<int64_t>(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE);
}

Engine::Found Engine::Find(const Task& task, const Target& target, bool include_compiled_late) {
  Found found;
  for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    const auto consider = [&](const Descriptor& configuration) {
      const std::shared_ptr<Engine> engine =
          EngineOf(configuration, task, mode == CUDNN_HEUR_MODE_FALLBACK);
      if (!engine || (engine->traits_.compiled_late && !include_compiled_late) ||
          !AddsSomething(engine->traits_, found.engines))
        return;
      engine->Measure(target);
      found.engines.push_back(engine);
    };
    UnlessUnsupported(found.refusal, [&] {
      for (const Descriptor& configuration : Configurations(BuildGraph(task, target), target, mode))
        UnlessUnsupported(found.refusal, [&] { consider(configuration); });
    });
  }
  return found;
}

Engine::Found Engine::Named(const Task& task, const Target& target, std::string_view name) {
  Found found;
  UnlessUnsupported(found.refusal, [&] {
    const std::shared_ptr<Engine> engine =
        EngineOf(ConfigurationNamed(std::string(name), BuildGraph(task, target), target), task,
                 /*last_resort=*/false);
    if (!engine) return;
    engine->Measure(target);
    found.engines.push_back(engine);
  });
  return found;
}

Descriptor Engine::BuildPlan(const Target& target) const {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  target.described ? plan.Link(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, {*target.described})
                   : plan.Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, target.handle);
  return plan.Link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration_}).Finalize();
}

void Engine::MakeReady(const Target& target) {
  const std::scoped_lock lock(mutex_);
  if (plan_) return;
  std::string refusal;
  UnlessUnsupported(refusal, [&] {
    const Descriptor plan = BuildPlan(target);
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
  Check(cudnnBackendExecute(handle, plan_->get(), arguments.get()), "run an engine");
}

}  // namespace quern::cuda
