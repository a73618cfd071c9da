#include "server/models/graph_model.h"

#include "server/engine/system/log.h"
#include "server/models/batch.h"
#include "server/models/servable/queue_rules.h"
#include "server/models/servable/sequences.h"

namespace quern {

absl::StatusOr<std::shared_ptr<GraphModel>> GraphModel::From(
    absl::StatusOr<std::shared_ptr<Model>> model) {
  ABSL_RETURN_IF_ERROR(model.status());
  if (auto graph = std::dynamic_pointer_cast<GraphModel>(*model)) return graph;
  const bool is_ensemble = (*model)->config().has_ensemble_scheduling();
  return absl::FailedPreconditionError(
      absl::StrCat("model '", (*model)->name(), "' has no graph, since it is ",
                   is_ensemble ? "an ensemble; ask about one of its steps" : "a Python model"));
}

absl::Status GraphModel::ConfigurePorts(Graph& graph, const Policy& policy,
                                        const Materials& materials) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<StatePair> pairs,
                        FindStatePairs(config_, policy.state, graph));
  ABSL_ASSIGN_OR_RETURN(ports_, Ports::Configure(graph, materials.layout, OutputsOf(pairs)));
  if (pairs.empty() && !config_.has_sequence_batching()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(SequenceState state,
                        SequenceState::Create(materials.layout, pairs, materials.source,
                                              host_.engine.cpu().memory(), ports_));
  sequences_ =
      std::make_shared<Sequences>(host_, config_, policy.sequence_idle_time, std::move(state));
  return absl::OkStatus();
}

absl::StatusOr<JoinedInputs> GraphModel::AdmitAlone(std::span<const NamedInput> given,
                                                    MemoryBudget& memory) const {
  ABSL_ASSIGN_OR_RETURN(Program::Inputs admitted, ports_.Admit(given, Ports::Sender::kDaemon));
  SequenceState::Step step;
  if (sequences_) {
    ABSL_RETURN_IF_ERROR(sequences_->state().Supply(
        {.sequence = {.starts = true}, .memory = &memory}, {}, admitted, step));
  }
  ABSL_ASSIGN_OR_RETURN(JoinedInputs joined,
                        JoinInputs(ports_, std::array{&std::as_const(admitted)}, memory));
  joined.supplied = std::move(step);
  return joined;
}

absl::StatusOr<std::shared_ptr<GraphModel>> GraphModel::Create(const Host& host,
                                                               const std::string& name,
                                                               int64_t version, Graph graph,
                                                               const Materials& materials,
                                                               absl::FunctionRef<void()> has_read) {
  std::shared_ptr<GraphModel> model(new GraphModel(host, name, version, materials.layout.config));
  const Options options = model->options();
  for (const auto& [option, value] : options)
    (*model->config_.mutable_parameters())[absl::StrCat(kOptionPrefix, option)].set_string_value(
        value);
  ABSL_ASSIGN_OR_RETURN(Policy policy, Policy::Parse(options));
  ABSL_RETURN_IF_ERROR(model->ConfigurePorts(graph, policy, materials));
  has_read();
  std::list<JoinedInputs> held;
  std::vector<Program::WarmUp> warm_ups;
  for (const WarmUpSample& sample : materials.samples) {
    ABSL_ASSIGN_OR_RETURN(held.emplace_back(),
                          model->AdmitAlone(sample.AsRequest(), host.engine.cpu().memory()),
                          _.SetPrepend() << "model_warmup '" << sample.name << "': ");
    warm_ups.push_back({sample.name, held.back().inputs, sample.count});
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t most_at_once, CountInstances(model->config_, INT32_MAX));
  ABSL_ASSIGN_OR_RETURN(QueueRules rules, RulesFor(model->config_, model->sequences_ != nullptr));
  rules.max_size = host.max_queue_size;
  const bool has_state = !graph.variables.empty();
  if (rules.max_batch > 0 && (has_state || graph.inputs.empty())) {
    LogWarning(absl::StrCat("model '", name, "' has ", has_state ? "variables" : "no inputs",
                            ", so its requests are not batched"));
    rules.max_batch = 0;
  }
  ABSL_ASSIGN_OR_RETURN(model->program_,
                        Program::Create(host.engine, std::move(graph), std::move(policy),
                                        materials.observer, absl::StrCat("model '", name, "'")));
  ABSL_ASSIGN_OR_RETURN(model->state_,
                        State::Claim(materials.store, version, model->program_->graph()));
  ABSL_RETURN_IF_ERROR(model->program_->Prepare(materials.observer, warm_ups));
  model->scheduler_ = &host.scheduler(&model->program_->device());
  model->line_.emplace(std::move(rules), has_state ? 1 : most_at_once,
                       std::bind_front(&GraphModel::Run, model.get()));
  return model;
}

std::optional<Effort> GraphModel::Run(std::span<Scheduler::Job* const> jobs, Effort expected) {
  std::vector<Ticket*> batch;
  batch.reserve(jobs.size());
  for (Scheduler::Job* job : jobs) batch.emplace_back(static_cast<Ticket*>(job))->Begin();
  const auto count = [this](int64_t samples, const RunTimes& times) { CountRun(samples, times); };
  return BatchRunner{*program_, *state_, ports_, expected, count}.Run(batch);
}

}  // namespace quern
