#include "server/engine/call_cache.h"

#include "graph/ir/errors.h"

namespace quern {
namespace {

absl::Status PackTables(Device& device, Priority priority, Call& call) {
  const Candidate& algorithm = call.algorithm;
  if (!call.kernel || algorithm.packed_bytes == 0 || algorithm.packed_inputs != 0)
    return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(call.tables,
                        device.memory().Allocate(algorithm.packed_bytes, "a kernel's tables"));
  const std::vector<void*> none(call.problem.tensors.size());
  return device.WithTurn(priority, [&](Turn& turn) {
    return call.kernel->Pack(turn.Call(none.data(), call.tables.get(), nullptr, nullptr));
  });
}

absl::StatusOr<Choice> ChooseAsPinned(std::span<const Candidate> candidates,
                                      const Constraints& constraints, const Pin& pin) {
  absl::StatusOr<Choice> choice = ChoosePinned(candidates, constraints, pin.algorithm);
  if (!pin.is_for_one_sample) return choice;
  ABSL_RETURN_IF_ERROR(choice.status()).SetPrepend()
      << "cannot be reproducible at this batch size: ";
  return Choice{choice->candidate, "reproducible; the heuristic's choice for one sample"};
}

}  // namespace

Constraints ConstraintsOf(const Policy& policy) {
  return {policy.required_attributes, policy.AllForbidden(), policy.workspace_limit_bytes};
}

// Other plugins than the reference's are asked only if one could be chosen now, or could make
// tuning worthwhile.
std::vector<Candidate> CallCache::ListWorthwhile(const Problem& problem,
                                                 const Constraints& constraints,
                                                 const Request& request) const {
  const Device& device = request.selector.device();
  const bool may_measure = policy_.tuning != Policy::Tuning::kHeuristic;
  if (request.pin || policy_.reproducible || (may_measure && request.tuning != nullptr))
    return device.ListCandidates(problem);
  std::vector<Candidate> first = device.ListCandidates(problem, Device::Listing::kForHeuristic);
  if (device.backends().size() == 1) return first;
  const absl::StatusOr<CandidateList> ranking = Rank(first, constraints);
  const bool others_matter =
      !ranking.ok() || ranking->front()->naive() ||
      (may_measure && (Contenders(*ranking).size() == 1 ||
                       !request.selector.cache().Find(problem.ClassToString()).empty()));
  return others_matter ? device.ListCandidates(problem) : std::move(first);
}

absl::Status CallCache::Choose(const Request& request, Call& call) const {
  const Problem& problem = call.problem;
  call.constraints = request.constraints(problem);
  std::vector<Candidate> candidates = ListWorthwhile(problem, call.constraints, request);
  if (candidates.empty()) return Unimplemented("no plugin can run ", problem.ToString());
  for (;;) {
    ABSL_ASSIGN_OR_RETURN(
        Choice choice, request.pin ? ChooseAsPinned(candidates, call.constraints, *request.pin)
                                   : request.selector.Select(problem, candidates, call.constraints,
                                                             policy_.tuning, request.tuning));
    if (request.needs_kernel) {
      absl::StatusOr<Kernel> kernel =
          request.selector.device().CreateKernel(problem, *choice.candidate);
      // The ABI lets a candidate with no estimate turn out unusable.
      if (absl::IsUnimplemented(kernel.status())) {
        candidates[choice.candidate - candidates.data()].unusable_reason =
            absl::StrCat("turned out unusable: ", kernel.status().message());
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(call.kernel, std::move(kernel));
    }
    call.algorithm = *choice.candidate;
    call.reason = std::move(choice.reason);
    call.provisional = choice.provisional;
    const Candidate& best = *(*Rank(candidates, ConstraintsOf(policy_)))[0];
    call.is_second_best = !call.constraints.Rejection(best).empty();
    call.constraints.is_packed = nullptr;
    return absl::OkStatus();
  }
}

bool CallCache::FollowPrecedent(const std::string& class_key, const Request& request,
                                Call& call) const {
  std::shared_ptr<const Precedent> precedent;
  {
    const absl::MutexLock lock(mutex_);
    if (const auto found = precedents_.find(class_key); found != precedents_.end())
      precedent = found->second;
  }
  if (!precedent || (precedent->provisional && request.tuning != nullptr)) return false;
  absl::StatusOr<std::pair<Candidate, Kernel>> made =
      request.selector.device().DescribeAndCreateKernel(call.problem, precedent->algorithm);
  if (!made.ok() || !ConstraintsOf(policy_).Rejection(made->first).empty()) return false;
  std::tie(call.algorithm, call.kernel) = *std::move(made);
  call.reason = precedent->reason;
  call.constraints = precedent->constraints;
  call.provisional = precedent->provisional;
  return true;
}

void CallCache::Remember(const std::string& key, const std::shared_ptr<const Call>& call) {
  const absl::MutexLock lock(mutex_);
  if (calls_.size() >= sweep_at_) {
    absl::erase_if(calls_, [](const auto& item) { return item.second.expired(); });
    sweep_at_ = calls_.size() + calls_.size() / 8 + 8;
  }
  calls_.insert_or_assign(key, call);
}

absl::StatusOr<std::shared_ptr<const Call>> CallCache::Get(Problem problem,
                                                           const Request& request) {
  Device& device = request.selector.device();
  const auto side = static_cast<char>(device.side());
  std::string key = problem.Key() + side, class_key;
  if (!request.pin && !request.afresh) {
    const absl::MutexLock lock(mutex_);
    const auto found = calls_.find(key);
    std::shared_ptr<const Call> known = found == calls_.end() ? nullptr : found->second.lock();
    if (known && (!known->provisional || request.tuning == nullptr)) return known;
  }
  // In reproducible mode, which shapes came before must not matter.
  if (!request.pin && !policy_.reproducible) class_key = problem.ClassKey() + side;
  auto call = std::make_shared<Call>(std::move(problem));
  if (class_key.empty() || request.afresh || !FollowPrecedent(class_key, request, *call)) {
    ABSL_RETURN_IF_ERROR(Choose(request, *call));
    if (!class_key.empty() && request.needs_kernel && !call->is_second_best) {
      // Attributes can vary with every request, and forgetting costs only time.
      constexpr size_t kMaxPrecedents = 10'000;
      const absl::MutexLock lock(mutex_);
      if (precedents_.size() >= kMaxPrecedents) precedents_.clear();
      precedents_[std::move(class_key)] = std::make_shared<const Precedent>(
          call->algorithm, call->reason, call->constraints, call->provisional);
    }
  }
  if (!request.needs_kernel) return call;
  ABSL_RETURN_IF_ERROR(PackTables(device, request.priority, *call));
  if (!request.pin) Remember(key, call);
  return call;
}

}  // namespace quern
