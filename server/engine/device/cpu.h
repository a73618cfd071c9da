#pragma once

#include "server/engine/device/arena_pool.h"
#include "server/engine/device/device.h"
#include "server/engine/device/dispatcher.h"
#include "server/engine/system/ticker.h"

namespace quern {

// The device that the host provides: its cores, which runs share as teams, and its memory.
class Cpu final : public Device {
 public:
  Cpu(const Plugins& plugins, int threads, int64_t memory_limit_bytes);

  Side side() const override { return Side::kHost; }
  int workers() const override { return largest_team_; }
  // Of all teams together.
  int threads() const { return topology_.Cores(); }
  MemoryBudget& host_memory() override { return memory(); }
  ArenaPool& arenas() { return arenas_; }
  void ReleaseArenas() override { arenas_.Release(); }
  absl::Status WithTurn(Priority priority, absl::FunctionRef<absl::Status(Turn&)> body) override;

 private:
  friend class CpuTurn;

  const Topology topology_;
  const int largest_team_ = topology_.CoresOfLargestNode();
  const std::vector<int> processors_ = topology_.Processors();
  ArenaPool arenas_{memory()};
  Dispatcher dispatcher_{topology_};
  Ticker ticker_{[this] { return dispatcher_.Watch(); }, [this] { arenas_.KeepOnlyLargest(); }};
};

// A team, led by the thread that constructs it, which must have no other. The team grows, shrinks
// or pauses between tasks as other runs come and go.
class CpuTurn final : public Turn {
 public:
  // What some turns took.
  struct Usage {
    Effort effort() const;

    // Of all cores, idle ones included.
    absl::Duration core_time;
    // Spent with no core at all.
    absl::Duration waiting;
    absl::Duration serial_work, parallel_work;
    int64_t loops = 0;
  };

  // When it ends, it adds to `usage`.
  CpuTurn(Cpu& cpu, Priority priority, Usage* usage = nullptr);
  ~CpuTurn() override;

  QuernCall Call(void* const* tensors, void* packed, void* workspace,
                 const OutputAllocator* allocator) override;
  absl::Status Generate(std::byte* memory, int64_t bytes, Producer produce) override;
  absl::Status Fill(std::byte* memory, int64_t bytes, uint8_t value) override;
  absl::Status Download(const std::byte* memory, int64_t bytes, void* to) override;
  void PrepareToTime(std::span<std::byte> cold) override;
  absl::StatusOr<std::optional<double>> Seconds(Work work, bool capturable) override;

  template <typename Task>
  void ParallelFor(int64_t count, Task task) {
    Run({count, [](void* f, int64_t i, uint32_t) { (*static_cast<Task*>(f))(i); }, &task, false});
  }

  // As Team::Expect.
  void Expect(std::span<const std::byte> memory) { post_.team.Expect(memory); }

 private:
  static Dispatcher::Post& Enter(Cpu& cpu, const Priority& priority);
  void Run(const Team::Loop& loop);
  int32_t IsAbandoned() const {
    return post_.team.abandoned().load(std::memory_order_relaxed) ? 1 : 0;
  }
  // Steps aside if others need the cores, and follows the team if it has moved.
  void KeepPlace();
  void ForEachChunk(std::span<std::byte> memory, Producer body);

  Cpu& cpu_;
  const Priority::Level level_;
  const bool is_long_;
  Usage* const usage_;
  const absl::Time start_;
  const std::thread::id leader_ = std::this_thread::get_id();
  Dispatcher::Post& post_;
  absl::Duration waiting_;
  // The domain that this thread is bound to, or -1.
  int home_ = -1;
  const OutputAllocator* allocator_ = nullptr;
};

}  // namespace quern
