#include "server/engine/device/accelerator.h"

#include <algorithm>
#include <set>

namespace quern {
namespace {

// The device need not be constructed yet.
MemoryBudget::Source MemorySource(const Device& device, const std::string& name,
                                  const Plugin::DeviceInfo& provider) {
  const auto allocate = [&device, &provider](int64_t bytes) -> absl::StatusOr<std::byte*> {
    ABSL_RETURN_IF_ERROR(device.health().status());
    void* memory = nullptr;
    ABSL_RETURN_IF_ERROR(device.health().Invoke(provider.api->allocate, provider.handle,
                                                QUERN_MEMORY_DEVICE, std::max<int64_t>(bytes, 1),
                                                &memory));
    return static_cast<std::byte*>(memory);
  };
  const auto free = [&provider](std::byte* memory, int64_t) {
    provider.api->deallocate(provider.handle, QUERN_MEMORY_DEVICE, memory);
  };
  return {name, allocate, free};
}

}  // namespace

std::vector<std::unique_ptr<Accelerator>> Accelerator::Discover(const Plugins& plugins,
                                                                MemoryBudget& host_memory,
                                                                int64_t memory_limit_bytes) {
  std::vector<std::unique_ptr<Accelerator>> found;
  std::map<std::string, std::set<std::string>> uuids_by_kind;
  for (const std::shared_ptr<const Plugin>& plugin : plugins) {
    for (const Plugin::DeviceInfo& device : plugin->devices()) {
      std::set<std::string>& uuids = uuids_by_kind[device.kind];
      if (device.api == nullptr || !uuids.insert(device.uuid).second) continue;
      // The rest is for the driver and the libraries' code.
      const int64_t limit =
          memory_limit_bytes > 0 ? memory_limit_bytes : device.memory_bytes / 10 * 9;
      found.emplace_back(new Accelerator(absl::StrCat(device.kind, ":", uuids.size() - 1), device,
                                         plugins, host_memory, limit));
    }
  }
  return found;
}

Accelerator::Accelerator(const std::string& name, const Plugin::DeviceInfo& provider,
                         const Plugins& plugins, MemoryBudget& host_memory,
                         int64_t memory_limit_bytes)
    : Device(name, provider.description, Backend::Serving(plugins, provider.kind, provider.uuid),
             memory_limit_bytes, MemorySource(*this, name, provider)),
      provider_(provider),
      host_memory_(host_memory) {
  for (Lane& lane : lanes_) {
    // The CPU's own plans cannot use this one.
    lane.arenas.host.emplace(host_memory, MemoryBudget::Tenure::kHeld);
    lane.arenas.accelerator.emplace(memory(), MemoryBudget::Tenure::kLent);
  }
}

void Accelerator::DropArenas() {
  for (Lane& lane : lanes_) {
    if (lane.stream) lane.stream->ForgetRecordings();
    lane.arenas.host->Release();
    lane.arenas.accelerator->Release();
  }
}

void Accelerator::ReleaseArenas() {
  turnstile_.Enter(Priority::kRequest, /*alone=*/true);
  DropArenas();
  turnstile_.Leave();
}

absl::Status Accelerator::RunOn(Lane& lane, absl::FunctionRef<absl::Status(Lane&)> body) {
  ABSL_RETURN_IF_ERROR(health().status());
  if (!lane.stream) {
    ABSL_ASSIGN_OR_RETURN(lane.stream, Stream::Create(provider_, health()));
  }
  absl::Status status = body(lane);
  // Even after a failure, since the caller is about to free memory.
  status.Update(lane.stream->Finish());
  ABSL_RETURN_IF_ERROR(health().status());
  return status;
}

absl::Status Accelerator::WithLane(Priority priority, bool alone,
                                   absl::FunctionRef<absl::Status(Lane&)> body) {
  turnstile_.Enter(priority, alone);
  // The first that is free, so that light traffic needs one arena. Others come and go meanwhile.
  size_t index = 0;
  while (lanes_[index].taken.exchange(true)) index = (index + 1) % kStreams;
  const absl::Status status = RunOn(lanes_[index], body);
  lanes_[index].taken = false;
  turnstile_.Leave();
  return status;
}

absl::Status Accelerator::WithTurn(Priority priority, absl::FunctionRef<absl::Status(Turn&)> body) {
  return WithLane(priority, /*alone=*/priority.level != Priority::kRequest,
                  [&](Lane& lane) { return body(*lane.stream); });
}

absl::StatusOr<PerSide<std::byte*>> Accelerator::GrowArenas(Lane& lane,
                                                            const PerSide<int64_t>& bytes) {
  if (bytes.accelerator > lane.arenas.accelerator->bytes()) lane.stream->ForgetRecordings();
  PerSide<std::byte*> arenas;
  for (Side side : {Side::kAccelerator, Side::kHost}) {
    ABSL_ASSIGN_OR_RETURN(arenas[side], lane.arenas[side]->Get(bytes[side]));
  }
  return arenas;
}

absl::Status Accelerator::WithArenas(const PerSide<int64_t>& bytes, Request request) {
  bool alone = false, had_room = true;
  const auto run = [&](Lane& lane) {
    if (alone) DropArenas();
    const absl::StatusOr<PerSide<std::byte*>> arenas = GrowArenas(lane, bytes);
    had_room = !absl::IsResourceExhausted(arenas.status());
    return arenas.ok() ? request(*lane.stream, *arenas) : arenas.status();
  };
  absl::Status status = WithLane(Priority::kRequest, alone, run);
  if (had_room) return status;
  alone = true;
  return WithLane(Priority::kRequest, alone, run);
}

}  // namespace quern
