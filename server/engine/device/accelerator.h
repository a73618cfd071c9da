#pragma once

#include <array>
#include <memory>

#include "server/engine/device/device.h"
#include "server/engine/device/stream.h"
#include "server/engine/device/stream_arena.h"
#include "server/engine/device/turnstile.h"

namespace quern {

// A device that a plugin provides, with memory of its own. Requests overlap, each wholly on one
// stream; trials have the device to themselves. Nothing is asked of the hardware until its first
// use.
class Accelerator final : public Device {
 public:
  static constexpr int kStreams = 4;

  // One for each device that some plugin provides, numbered within its kind. A limit of 0 means
  // most of the device's memory.
  static std::vector<std::unique_ptr<Accelerator>> Discover(const Plugins& plugins,
                                                            MemoryBudget& host_memory,
                                                            int64_t memory_limit_bytes);

  const std::string& uuid() const { return provider_.uuid; }
  Side side() const override { return Side::kAccelerator; }
  int workers() const override { return 0; }
  MemoryBudget& host_memory() override { return host_memory_; }
  void ReleaseArenas() override;
  absl::Status WithTurn(Priority priority, absl::FunctionRef<absl::Status(Turn&)> body) override;

  // A request's turn, with no memory.
  absl::Status WithStream(absl::FunctionRef<absl::Status(Stream&)> body) {
    return WithLane(Priority::kRequest, /*alone=*/false,
                    [&](Lane& lane) { return body(*lane.stream); });
  }
  // A request's turn, with an arena on each side. If there is no room for one more, it waits for
  // the requests that are running, and takes their memory.
  using Request = absl::FunctionRef<absl::Status(Stream&, const PerSide<std::byte*>& arenas)>;
  absl::Status WithArenas(const PerSide<int64_t>& bytes, Request request);

 private:
  struct Lane {
    std::atomic<bool> taken = false;
    PerSide<std::optional<StreamArena>> arenas;
    std::unique_ptr<Stream> stream;
  };

  Accelerator(const std::string& name, const Plugin::DeviceInfo& provider, const Plugins& plugins,
              MemoryBudget& host_memory, int64_t memory_limit_bytes);
  absl::Status WithLane(Priority priority, bool alone, absl::FunctionRef<absl::Status(Lane&)> body);
  absl::Status RunOn(Lane& lane, absl::FunctionRef<absl::Status(Lane&)> body);
  static absl::StatusOr<PerSide<std::byte*>> GrowArenas(Lane& lane, const PerSide<int64_t>& bytes);
  // Only while it has the device alone.
  void DropArenas();

  const Plugin::DeviceInfo& provider_;
  MemoryBudget& host_memory_;
  Turnstile turnstile_{kStreams};
  std::array<Lane, kStreams> lanes_;
};

}  // namespace quern
