#include "server/models/python/python_model.h"

#include "absl/time/clock.h"
#include "google/protobuf/util/json_util.h"
#include "server/models/servable/queue_rules.h"
#include "server/models/servable/sequences.h"
#include "server/models/storage/config_file.h"

namespace quern {
namespace {

// A Python model can do whatever the daemon's user can.
absl::Status CheckIsTrusted(const PythonModel::Runtime& runtime, const ModelSource& source) {
  if (source.folder.empty() || source.config_json) {
    return absl::PermissionDeniedError(
        "a Python model loads only from --model-repository, with the configuration that it has "
        "there");
  }
  if (!runtime.interpreter.empty()) return absl::OkStatus();
  return Unimplemented(
      "it is a Python model, so quernd needs --python with the interpreter to run it");
}

absl::Status WarmUp(const std::shared_ptr<Model>& model, size_t instances,
                    const WarmUpSample& sample, MemoryBudget& whole, const Observer& observer) {
  for (size_t i = 0; i < instances * sample.count; ++i) {
    MemoryBudget memory = whole.ForRequest();
    const RequestTerms terms{
        .has_left = observer.cancelled, .memory = &memory, .trial_instance = i % instances};
    ABSL_RETURN_IF_ERROR(
        InferAndWait(model, {.inputs = sample.AsRequest(), .terms = terms}).status());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<inference::ModelConfig> PythonModel::StartWorkers(
    const Runtime& runtime, const std::filesystem::path& folder, const std::string& file,
    const Policy& policy, const Observer& observer) {
  constexpr int64_t kMostWorkers = 256;
  ABSL_ASSIGN_OR_RETURN(const int64_t count, CountInstances(config_, 1));
  if (count > kMostWorkers)
    return InvalidArgument("expected at most ", kMostWorkers, " instances, got ", count);
  // One caller who gives up must not cost all the others their sequences.
  PythonWorker::Settings settings{runtime.interpreter,
                                  runtime.script,
                                  {},
                                  name(),
                                  policy.hang_time,
                                  [this, keeps_state = config_.has_sequence_batching()] {
                                    return !keeps_state && statistics().pending > 0;
                                  },
                                  metrics_};
  settings.greeting.set_file((folder / file).native());
  auto& arguments = *settings.greeting.mutable_arguments();
  ABSL_RETURN_IF_ERROR(
      google::protobuf::util::MessageToJsonString(config_, &arguments["model_config"],
                                                  {.always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true,
                                                   .unquote_int64_if_possible = true}));
  arguments["model_repository"] = folder.native();
  arguments["model_name"] = name();
  arguments["model_version"] = absl::StrCat(version());
  arguments["model_instance_kind"] = "CPU";
  arguments["model_instance_device_id"] = "0";
  for (int64_t i = 0; i < count; ++i) {
    arguments["model_instance_name"] = absl::StrCat(name(), "_0_", i);
    workers_.push_back(PythonWorker::Start(host_, settings));
  }
  std::string completed;
  for (const std::shared_ptr<PythonWorker>& worker : workers_) {
    ABSL_ASSIGN_OR_RETURN(completed, worker->AwaitFirstStart(observer.cancelled));
  }
  ABSL_ASSIGN_OR_RETURN(inference::ModelConfig config, ParseJsonConfig(completed),
                        _.SetPrepend() << "auto_complete_config: ");
  config.set_name(name());
  return config;
}

absl::Status PythonModel::OpenLines() {
  ABSL_ASSIGN_OR_RETURN(QueueRules rules, RulesFor(config_, sequences_ != nullptr));
  rules.max_size = host_.max_queue_size;
  const auto add_line = [&](std::optional<size_t> worker) {
    lines_.emplace_back(rules, worker ? 1 : std::ssize(workers_),
                        [this, worker](std::span<Scheduler::Job* const> jobs, Effort) {
                          return Run(worker, jobs);
                        });
  };
  if (!sequences_) add_line(std::nullopt);
  const absl::MutexLock lock(mutex_);
  for (size_t i = 0; i < workers_.size(); ++i) {
    free_workers_.push_back(i);
    if (sequences_) add_line(i);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<PythonModel>> PythonModel::Create(
    const Host& host, const Runtime& runtime, const std::string& name, int64_t version,
    ModelLayout layout, const ModelSource& source, const Observer& observer) {
  ABSL_RETURN_IF_ERROR(CheckIsTrusted(runtime, source));
  layout.config.set_backend("python");
  if (layout.config.instance_group().empty()) {
    inference::ModelInstanceGroup& group = *layout.config.add_instance_group();
    group.set_kind(inference::ModelInstanceGroup::KIND_CPU);
    group.set_count(1);
  }
  std::shared_ptr<PythonModel> model(new PythonModel(host, name, version, layout.config));
  ABSL_ASSIGN_OR_RETURN(const Policy policy, Policy::Parse(model->options()));
  if (!policy.state.empty() || !layout.config.sequence_batching().state().empty())
    return InvalidArgument(
        "a Python model keeps its sequences' state itself, and can be given no state");
  std::error_code unknown;
  ABSL_ASSIGN_OR_RETURN(
      layout.config, model->StartWorkers(runtime, std::filesystem::absolute(source.folder, unknown),
                                         layout.versions.at(version), policy, observer));
  model->config_ = layout.config;
  ABSL_ASSIGN_OR_RETURN(model->ports_, Ports::Declare(layout));
  MemoryBudget& memory = host.engine.cpu().memory();
  if (layout.config.has_sequence_batching()) {
    ABSL_ASSIGN_OR_RETURN(SequenceState state,
                          SequenceState::Create(layout, {}, source, memory, model->ports_));
    model->sequences_ = std::make_shared<Sequences>(host, layout.config, policy.sequence_idle_time,
                                                    std::move(state));
  }
  ABSL_RETURN_IF_ERROR(model->OpenLines());
  ABSL_ASSIGN_OR_RETURN(const std::vector<WarmUpSample> samples,
                        ReadWarmUpSamples(layout.config, source, memory));
  for (const WarmUpSample& sample : samples) {
    ABSL_RETURN_IF_ERROR(WarmUp(model, model->workers_.size(), sample, memory, observer))
            .SetPrepend()
        << "model_warmup '" << sample.name << "': ";
  }
  return model;
}

absl::Status PythonModel::Health() const {
  absl::Status status;
  for (const std::shared_ptr<PythonWorker>& worker : workers_) {
    if (status = worker->Health(); status.ok()) break;
  }
  return status;
}

void PythonModel::Stop() {
  for (const std::shared_ptr<PythonWorker>& worker : workers_) worker->AskToStop();
  for (const std::shared_ptr<PythonWorker>& worker : workers_) worker->AwaitStop();
}

void PythonModel::Start(Ticket& ticket, bool may_block) {
  const size_t number = ticket.sequence != nullptr ? ticket.sequence->number
                                                   : ticket.terms.trial_instance.value_or(0);
  // The caller must be free to pass a decoupled model's responses on while it runs.
  host_.scheduler(nullptr).Submit(lines_[number % lines_.size()], ticket,
                                  may_block && !is_decoupled());
}

size_t PythonModel::BorrowWorker(std::span<Scheduler::Job* const> jobs) {
  const auto is_wanted = [](const Scheduler::Job* job) { return job->Lapse().ok(); };
  for (const absl::MutexLock lock(mutex_);;
       freed_.WaitWithTimeout(&mutex_, absl::Milliseconds(20))) {
    // They take turns, so warm-ups reach them all.
    auto chosen =
        std::ranges::find_if(free_workers_, [&](size_t i) { return workers_[i]->IsReady(); });
    if (chosen == free_workers_.end()) {
      if (Health().ok() && std::ranges::any_of(jobs, is_wanted)) continue;
      // Any will tell the callers why not.
      chosen = free_workers_.begin();
    }
    const size_t worker = *chosen;
    free_workers_.erase(chosen);
    return worker;
  }
}

std::optional<Effort> PythonModel::Run(std::optional<size_t> worker,
                                       std::span<Scheduler::Job* const> jobs) {
  std::vector<Ticket*> batch;
  int64_t samples = 0;
  for (Scheduler::Job* job : jobs) {
    batch.emplace_back(static_cast<Ticket*>(job))->Begin();
    samples += job->samples;
  }
  const bool borrows = !worker;
  if (borrows) worker = BorrowWorker(jobs);
  const absl::Time start = absl::Now();
  workers_[*worker]->Execute(batch);
  if (!batch[0]->terms.trial_instance) CountRun(samples, {.computing = absl::Now() - start});
  if (const absl::MutexLock lock(mutex_); borrows) free_workers_.push_back(*worker);
  freed_.Signal();
  return std::nullopt;
}

}  // namespace quern
