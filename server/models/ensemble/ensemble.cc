#include "server/models/ensemble/ensemble.h"

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"

namespace quern {
namespace {

// Any negative version is the newest.
std::pair<std::string, int64_t> KeyOfStep(const inference::ModelEnsembling::Step& step) {
  return {step.model_name(), std::max<int64_t>(step.model_version(), -1)};
}

}  // namespace

absl::StatusOr<std::shared_ptr<Ensemble>> Ensemble::Create(const Host& host,
                                                           const std::string& name, int64_t version,
                                                           const ModelLayout& layout) {
  const inference::ModelConfig& config = layout.config;
  if (!config.instance_group().empty() || !config.model_warmup().empty())
    return InvalidArgument(
        "an ensemble takes no instance_group and no model_warmup; give them to its steps");
  std::shared_ptr<Ensemble> ensemble(new Ensemble(host, name, version, config));
  ensemble->config_.set_platform("ensemble");
  ABSL_ASSIGN_OR_RETURN(ensemble->ports_, Ports::Declare(layout));
  // Configurations copy these from their steps, which do the reshaping.
  for (Port& port : ensemble->ports_.inputs) port.graph_shape.reset();
  for (Port& port : ensemble->ports_.outputs) port.graph_shape.reset();
  PinnedModels pinned;
  ABSL_RETURN_IF_ERROR(ensemble->Pin(*ensemble, {}, pinned));
  if (std::ranges::any_of(pinned, [](const auto& entry) { return entry.second->is_decoupled(); }))
    ensemble->config_.mutable_model_transaction_policy()->set_decoupled(true);
  ABSL_RETURN_IF_ERROR(ensemble->FindCast(&pinned).status());
  return ensemble;
}

absl::Status Ensemble::Pin(const Model& model, std::vector<std::string> path,
                           PinnedModels& pinned) const {
  // Each level takes some of the stack.
  constexpr size_t kMaxDepth = 32;
  path.push_back(model.name());
  if (path.size() > kMaxDepth)
    return InvalidArgument("more than ", kMaxDepth, " ensembles lie within each other");
  for (const inference::ModelEnsembling::Step& step : model.config().ensemble_scheduling().step()) {
    const auto key = KeyOfStep(step);
    if (std::ranges::count(path, key.first) != 0)
      return InvalidArgument("the ensembles form a cycle: ", absl::StrJoin(path, ", "), ", ",
                             key.first);
    if (pinned.contains(key)) continue;
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Model> found,
                          host_.find(key.first, key.second < 0 ? "" : absl::StrCat(key.second)),
                          _.SetPrepend() << "step '" << key.first << "': ");
    ABSL_RETURN_IF_ERROR(Pin(*found, path, pinned));
    pinned[key] = found;
  }
  return absl::OkStatus();
}

absl::StatusOr<Cast> Ensemble::FindCast(const PinnedModels* pinned) const {
  Cast cast;
  if (pinned == nullptr) {
    ABSL_RETURN_IF_ERROR(Pin(*this, {}, cast.pinned));
    pinned = &cast.pinned;
  }
  for (const inference::ModelEnsembling::Step& step : config_.ensemble_scheduling().step()) {
    if (cast.models.emplace_back(pinned->at(KeyOfStep(step)))->is_decoupled() && !is_decoupled())
      return InvalidArgument("step '", step.model_name(),
                             "' has become decoupled; load the ensemble again");
  }
  const auto is_same = [](const std::weak_ptr<Model>& a, const std::shared_ptr<Model>& b) {
    return !a.owner_before(b) && !b.owner_before(a);
  };
  const absl::MutexLock lock(mutex_);
  if (!wiring_ || !std::ranges::equal(wired_, cast.models, is_same)) {
    ABSL_ASSIGN_OR_RETURN(Wiring wiring, Wiring::Create(*this, cast.models));
    wiring_ = std::make_shared<const Wiring>(std::move(wiring));
    wired_.assign(cast.models.begin(), cast.models.end());
  }
  cast.wiring = wiring_;
  return cast;
}

absl::Status Ensemble::Health() const {
  const absl::StatusOr<Cast> cast = FindCast();
  if (!cast.ok()) return absl::UnavailableError(cast.status().message());
  for (const auto& [key, model] : cast->pinned) {
    // The models within an ensemble are among these too.
    if (const auto* inner = dynamic_cast<const Ensemble*>(model.get())) {
      ABSL_RETURN_IF_ERROR(inner->FindCast(&cast->pinned).status()).SetPrepend()
          << "step '" << key.first << "': ";
    } else {
      ABSL_RETURN_IF_ERROR(model->Health()).SetPrepend() << "step '" << key.first << "': ";
    }
  }
  return absl::OkStatus();
}

void Ensemble::Start(Ticket& ticket, bool may_block) {
  if (ticket.terms.sequence.has_id()) {
    const absl::MutexLock lock(mutex_);
    const auto [turns, is_first] = turns_.try_emplace(ticket.terms.sequence.id);
    if (!is_first && waiting_count_ < host_.max_queue_size) {
      ++waiting_count_;
      return turns->second.waiting.push_back(&ticket);
    }
    if (!is_first) {
      ticket.refusal = absl::UnavailableError(
          absl::StrCat("the queue is full: its limit is ", host_.max_queue_size, " requests"));
    }
  }
  ticket.refusal.ok() ? Run(ticket, may_block) : ticket.Done();
}

void Ensemble::Run(Ticket& ticket, bool may_block) {
  ticket.Begin();
  absl::StatusOr<Cast> cast = FindCast(ticket.terms.pinned);
  if (!cast.ok()) {
    ticket.refusal = absl::UnavailableError(cast.status().message());
    return End(ticket, /*has_turn=*/true);
  }
  RunEnsemble(ticket, *std::move(cast), may_block,
              {.pass_turn = [this, &ticket] { PassTurn(ticket.terms.sequence.id, false); },
               .end = [this, &ticket](bool has_turn) { End(ticket, has_turn); }});
}

void Ensemble::End(Ticket& ticket, bool has_turn) {
  ticket.times.computing = absl::Now() - ticket.start - ticket.times.delivering;
  if (ticket.refusal.ok() && !ticket.has_failed()) CountRun(ticket.samples, ticket.times);
  if (!has_turn || !ticket.terms.sequence.has_id()) return ticket.Done();
  const std::shared_ptr<Model> self = ticket.shared_model();
  const SequenceId id = ticket.terms.sequence.id;
  const bool is_cancelled = ticket.is_cancelled();
  ticket.Done();
  PassTurn(id, is_cancelled);
}

void Ensemble::PassTurn(const SequenceId& id, bool is_cancelled) {
  const absl::MutexLock lock(mutex_);
  Turns& turns = turns_.at(id);
  turns.is_taken = false;
  // Those that were sent in the hope that this one would run must not run without it.
  for (Ticket* ticket : turns.waiting) {
    if (!is_cancelled || ticket->terms.sequence.starts) break;
    ticket->refusal = absl::CancelledError("an earlier step of its sequence was cancelled");
  }
  if (std::exchange(turns.is_being_served, true)) return;
  while (!turns.is_taken && !turns.waiting.empty()) {
    Ticket& next = *turns.waiting.front();
    turns.waiting.pop_front();
    --waiting_count_;
    const bool is_refused = !next.refusal.ok();
    turns.is_taken = !is_refused;
    mutex_.unlock();
    is_refused ? next.Done() : Run(next, /*may_block=*/false);
    mutex_.lock();
  }
  turns.is_being_served = false;
  if (!turns.is_taken) turns_.erase(id);
}

}  // namespace quern
