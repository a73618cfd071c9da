#include "server/models/model.h"

#include "server/engine/system/log.h"
#include "server/models/joining.h"

namespace quern {
namespace {

QueueRules::Level LevelFor(const inference::ModelQueuePolicy& policy) {
  QueueRules::Level level;
  if (policy.max_queue_size() > 0) level.max_size = policy.max_queue_size();
  if (policy.timeout_action() == inference::ModelQueuePolicy::DELAY) return level;
  if (policy.default_timeout_microseconds() > 0)
    level.timeout = absl::Microseconds(static_cast<double>(policy.default_timeout_microseconds()));
  level.request_may_shorten_timeout = policy.allow_timeout_override();
  return level;
}

absl::StatusOr<QueueRules> RulesFor(const inference::ModelConfig& config) {
  const inference::ModelDynamicBatching& batching = config.dynamic_batching();
  QueueRules rules{
      .max_batch = config.has_dynamic_batching() ? config.max_batch_size() : 0,
      .max_delay = absl::Microseconds(static_cast<double>(batching.max_queue_delay_microseconds())),
      .levels = std::max<uint64_t>(batching.priority_levels(), 1),
      .usual = LevelFor(batching.default_queue_policy())};
  for (int32_t size : batching.preferred_batch_size()) {
    if (size < 1 || size > rules.max_batch)
      return InvalidArgument("expected a preferred_batch_size from 1 to max_batch_size, ",
                             rules.max_batch, ", got ", size);
    rules.preferred_batches.insert(size);
  }
  // As in Triton, the fields about priorities mean nothing without levels.
  if (batching.priority_levels() == 0) return rules;
  rules.default_level =
      batching.default_priority_level() > 0 ? batching.default_priority_level() : rules.levels;
  if (rules.default_level > rules.levels)
    return InvalidArgument("expected a default_priority_level of at most ", rules.levels, ", got ",
                           rules.default_level);
  for (const auto& [level, policy] : batching.priority_queue_policy())
    rules.special[level] = LevelFor(policy);
  return rules;
}

Options OptionsIn(const inference::ModelConfig& config) {
  Options options;
  for (const auto& [key, parameter] : config.parameters()) {
    if (key.starts_with(kOptionPrefix))
      options[key.substr(kOptionPrefix.size())] = parameter.string_value();
  }
  return options;
}

// A group with no count sets no limit.
absl::StatusOr<int64_t> MostBatchesAtOnce(const inference::ModelConfig& config) {
  int64_t total = 0;
  for (const inference::ModelInstanceGroup& group : config.instance_group()) {
    if (group.count() < 0)
      return InvalidArgument("expected an instance_group's count of 0 or more, got ",
                             group.count());
    total += group.count() > 0 ? group.count() : INT32_MAX;
  }
  return total > 0 ? total : INT32_MAX;
}

// The inputs that it has to make go to `copies`.
absl::StatusOr<std::vector<Program::WarmUp>> Admit(std::span<const WarmUpSample> samples,
                                                   const Ports& ports, MemoryBudget& memory,
                                                   std::vector<Allocation>& copies) {
  std::vector<Program::WarmUp> warm_ups;
  for (const WarmUpSample& sample : samples) {
    std::vector<NamedInput> inputs;
    inputs.reserve(sample.inputs.size());
    for (const WarmUpSample::Input& input : sample.inputs)
      inputs.push_back({input.name, input.type, input.data});
    ABSL_ASSIGN_OR_RETURN(JoinedInputs joined, AdmitAlone(ports, inputs, memory),
                          _.SetPrepend() << "model_warmup '" << sample.name << "': ");
    warm_ups.push_back({sample.name, std::move(joined.inputs), sample.count});
    std::ranges::move(joined.copies, std::back_inserter(copies));
  }
  return warm_ups;
}

}  // namespace

Options Model::Host::WithDefaults(Options options) const {
  options.insert(default_options.begin(), default_options.end());
  return options;
}

absl::StatusOr<std::shared_ptr<Model>> Model::Create(const Host& host, const std::string& name,
                                                     int64_t version, Graph graph,
                                                     const ModelLayout& layout,
                                                     std::span<const WarmUpSample> samples,
                                                     std::shared_ptr<VariableStore> store,
                                                     const Observer& observer) {
  std::shared_ptr<Model> model(new Model);
  model->config_ = layout.config;
  model->config_.set_name(name);
  model->version_ = version;
  const Options options = host.WithDefaults(OptionsIn(layout.config));
  for (const auto& [option, value] : options)
    (*model->config_.mutable_parameters())[absl::StrCat(kOptionPrefix, option)].set_string_value(
        value);
  ABSL_ASSIGN_OR_RETURN(Policy policy, Policy::Parse(options));
  ABSL_ASSIGN_OR_RETURN(model->ports_, Ports::Configure(graph, layout));
  std::vector<Allocation> copies;
  ABSL_ASSIGN_OR_RETURN(const std::vector<Program::WarmUp> warm_ups,
                        Admit(samples, model->ports_, host.engine.cpu().memory(), copies));
  ABSL_ASSIGN_OR_RETURN(const int64_t most_at_once, MostBatchesAtOnce(layout.config));
  ABSL_ASSIGN_OR_RETURN(QueueRules rules, RulesFor(layout.config));
  rules.max_size = host.max_queue_size;
  const bool has_state = !graph.variables.empty();
  if (rules.max_batch > 0 && (has_state || graph.inputs.empty())) {
    LogWarning(absl::StrCat("model '", name, "' has ", has_state ? "variables" : "no inputs",
                            ", so its requests are not batched"));
    rules.max_batch = 0;
  }
  ABSL_ASSIGN_OR_RETURN(model->program_,
                        Program::Create(host.engine, std::move(graph), std::move(policy), observer,
                                        absl::StrCat("model '", name, "'")));
  ABSL_ASSIGN_OR_RETURN(model->state_,
                        State::Claim(std::move(store), version, model->program_->graph()));
  ABSL_RETURN_IF_ERROR(model->program_->Prepare(observer, warm_ups));
  model->scheduler_ = &host.scheduler(model->program_->device());
  model->line_.emplace(std::move(rules), has_state ? 1 : most_at_once,
                       std::bind_front(&Model::Run, model.get()));
  return model;
}

Statistics Model::statistics() const {
  const absl::MutexLock lock(mutex_);
  return statistics_;
}

std::optional<Effort> Model::Run(std::span<Scheduler::Job* const> jobs, Effort expected) {
  std::vector<Work*> batch;
  batch.reserve(jobs.size());
  for (Scheduler::Job* job : jobs) batch.push_back(static_cast<Work*>(job));
  {
    const absl::MutexLock lock(mutex_);
    statistics_.pending -= std::ssize(jobs);
  }
  const auto count = [&](int64_t samples, const RunTimes& times) {
    const absl::MutexLock lock(mutex_);
    ++statistics_.run_count;
    Statistics::Runs& runs = statistics_.runs_by_samples[samples];
    ++runs.count;
    runs.times += times;
  };
  return BatchRunner{*program_, *state_, ports_, expected, count}.Run(batch);
}

}  // namespace quern
