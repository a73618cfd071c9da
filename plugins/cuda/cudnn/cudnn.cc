#include "plugins/cuda/cudnn/cudnn.h"

#include <format>
#include <utility>

#include "plugins/cuda/common/status.h"

namespace quern::cuda {
namespace {

cudnnHandle_t CreateHandle() {
  cudnnHandle_t created = nullptr;
  Check(cudnnCreate(&created), "start");
  return created;
}

uint32_t AttributesOf(const Engine::Traits& traits) {
  uint32_t attributes = QUERN_ALGORITHM_CAPTURABLE | QUERN_ALGORITHM_USABLE_DEPENDS_ON_SHAPE |
                        QUERN_ALGORITHM_ACCURACY_DEPENDS_ON_BATCH;
  if (traits.deterministic) attributes |= QUERN_ALGORITHM_REPRODUCIBLE;
  if (traits.reduced_precision) attributes |= QUERN_ALGORITHM_REDUCED_PRECISION;
  return attributes;
}

}  // namespace

std::string Cudnn::Version() {
  const size_t version = cudnnGetVersion();
  return std::format("cuDNN {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

void Cudnn::WithTarget(const std::function<void(const Target&)>& body) {
  if (std::optional<Descriptor> described = Target::Described())
    return body({.described = std::move(described)});
  Handle handle(nullptr, cudnnDestroy);
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    handle = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!handle) handle.reset(CreateHandle());
  // Descriptors remember the handle that they were made with, so it must outlive a failure too.
  const auto give_back = [&](cudnnContext* own) {
    const std::scoped_lock lock(mutex_);
    idle_.emplace_back(own, cudnnDestroy);
  };
  const std::unique_ptr<cudnnContext, decltype(give_back)> borrowed(handle.release(), give_back);
  body({borrowed.get()});
}

Engine::Found Cudnn::EnginesFor(const Offer& offer, std::string_view engine_name) {
  // Several large models' worth. Kernels keep the engines that they use.
  constexpr size_t kMostTasks = 1024;
  std::unique_lock lock(mutex_);
  if (auto old = older_.extract(offer.task)) newer_.insert(std::move(old));
  Engine::Found found;
  if (!engine_name.empty() && !newer_.contains(offer.task)) {
    lock.unlock();
    WithTarget(
        [&](const Target& target) { found = Engine::Named(offer.task, target, engine_name); });
    return found;
  }
  std::shared_ptr<Listing>& entry = newer_[offer.task];
  if (!entry) entry = std::make_shared<Listing>();
  const std::shared_ptr<Listing> listing = entry;
  if (newer_.size() >= kMostTasks) older_ = std::exchange(newer_, {});
  lock.unlock();
  const std::scoped_lock own_lock(listing->mutex);
  if (!listing->found) {
    WithTarget([&](const Target& target) {
      listing->found = Engine::Find(offer.task, target, offer.include_compiled_late);
    });
  }
  return *listing->found;
}

cudnnHandle_t Cudnn::HandleFor(cudaStream_t stream) {
  std::unique_lock lock(mutex_);
  Handle& handle = streams_.try_emplace(stream, nullptr, cudnnDestroy).first->second;
  lock.unlock();
  if (handle) return handle.get();
  Handle created(CreateHandle(), cudnnDestroy);
  Check(cudnnSetStream(created.get(), stream), "use a stream");
  return (handle = std::move(created)).get();
}

void Cudnn::AddCandidates(const Offer& offer, std::string_view wanted, Candidates& candidates) {
  if (!wanted.empty() && !wanted.starts_with(offer.prefix + "engine")) return;
  const auto [engines, refusal] =
      EnginesFor(offer, wanted.substr(wanted.empty() ? 0 : offer.prefix.size()));
  if (engines.empty()) {
    AddUnusable(candidates, offer.prefix.substr(0, offer.prefix.size() - 1),
                "has no engine for it" + (refusal.empty() ? "" : ": " + refusal));
  }
  std::map<std::pair<bool, bool>, int> earlier;
  for (const std::shared_ptr<Engine>& engine : engines) {
    const Engine::Traits& traits = engine->traits();
    // The heuristic's order is all that is known of engines of one kind.
    const double handicap =
        1 +
        0.1 * earlier[{traits.reduced_precision, traits.compiled_late || traits.may_lose_nan}]++;
    // A large workspace holds the operands in another layout.
    const double estimate = offer.estimate(traits) * handicap * (traits.last_resort ? 3 : 1) +
                            RoundTripSeconds(traits.workspace_bytes);
    const auto run = [this, engine, around = offer.run,
                      offset = offer.workspace_bytes](const Call& call) {
      around(call, [&](std::span<const int64_t> ids, std::span<void* const> tensors) {
        engine->Run(HandleFor(StreamOf(call)), ids, tensors,
                    AlignedForLibrary(call.workspace() + offset));
      });
    };
    candidates.push_back(
        {.name = offer.prefix + traits.name,
         .attributes = AttributesOf(traits),
         .estimated_seconds = traits.compiled_late ? 0 : estimate,
         .workspace_bytes = offer.workspace_bytes + kLibraryAlignment + traits.workspace_bytes,
         .create = [this, engine, run, pack = offer.pack] {
           WithTarget([&](const Target& target) { engine->MakeReady(target); });
           return MakeKernel(run, pack);
         }});
    if (traits.may_lose_nan) MarkAsMayLoseNan(candidates.back());
  }
}

}  // namespace quern::cuda
