#include "server/engine/device/cpu.h"

#include <algorithm>
#include <cmath>

#include "absl/time/clock.h"
#include "server/engine/device/host_memory.h"
#include "server/engine/system/machine.h"

namespace quern {

using Clock = std::chrono::steady_clock;

Cpu::Cpu(const Plugins& plugins, int threads, int64_t memory_limit_bytes)
    : Device(QUERN_DEVICE_KIND_CPU, ProcessorModel(),
             Backend::Serving(plugins, QUERN_DEVICE_KIND_CPU, ""), memory_limit_bytes,
             HostMemory()),
      topology_(Topology::OfThisMachine(threads)) {}

absl::Status Cpu::WithTurn(Priority priority, absl::FunctionRef<absl::Status(Turn&)> body) {
  CpuTurn turn(*this, priority);
  return body(turn);
}

// With k cores, the work takes 1/k as long, and each loop and the start take k times their cost for
// one. The sum is least at this square root.
Effort CpuTurn::Usage::effort() const {
  constexpr absl::Duration kJoiningALoop = absl::Nanoseconds(150), kWaking = absl::Microseconds(10);
  const double best = std::sqrt(absl::FDivDuration(parallel_work, kWaking + loops * kJoiningALoop));
  return {serial_work + parallel_work, static_cast<int>(std::clamp(best, 1.0, 1e6))};
}

Dispatcher::Post& CpuTurn::Enter(Cpu& cpu, const Priority& priority) {
  cpu.ticker_.Start();
  return cpu.dispatcher_.Enter(priority);
}

CpuTurn::CpuTurn(Cpu& cpu, Priority priority, Usage* usage)
    : cpu_(cpu),
      level_(priority.level),
      is_long_(level_ != Priority::kRequest ||
               priority.expected.work > MuchLongerThan(absl::ZeroDuration())),
      usage_(usage),
      start_(absl::Now()),
      post_(Enter(cpu, priority)),
      waiting_(absl::Now() - start_) {
  if (is_long_) SetThreadDeferential(true);
  KeepPlace();
}

CpuTurn::~CpuTurn() {
  const Team::Tally tally = post_.team.TakeTally();
  post_.team.Expect({});
  const absl::Duration core_time = cpu_.dispatcher_.Leave(post_);
  BindThisThread(cpu_.processors_);
  if (is_long_) SetThreadDeferential(false);
  if (usage_ == nullptr) return;
  usage_->core_time += core_time;
  usage_->waiting += waiting_;
  usage_->serial_work += absl::Now() - start_ - waiting_ - absl::FromChrono(tally.by_leader);
  usage_->parallel_work += absl::FromChrono(tally.by_leader + tally.by_helpers);
  usage_->loops += tally.loops;
}

void CpuTurn::KeepPlace() {
  cpu_.dispatcher_.ReviewIfDue();
  if (post_.team.size() == 0) {
    const absl::Time start = absl::Now();
    cpu_.dispatcher_.AwaitCores(post_);
    waiting_ += absl::Now() - start;
  }
  if (const int home = post_.home.load(std::memory_order_relaxed);
      home != std::exchange(home_, home))
    BindThisThread(cpu_.topology_.domains[home].processors);
}

void CpuTurn::Run(const Team::Loop& loop) {
  if (!Team::IsInTask()) KeepPlace();
  post_.team.Run(loop, [this] { KeepPlace(); });
}

QuernCall CpuTurn::Call(void* const* tensors, void* packed, void* workspace,
                        const OutputAllocator* allocator) {
  KeepPlace();
  allocator_ = allocator;
  static constexpr auto kTurn = [](void* host) -> CpuTurn& { return *static_cast<CpuTurn*>(host); };
  static constexpr auto kIsAbandoned = [](void* host) -> int32_t {
    CpuTurn& turn = kTurn(host);
    // A kernel that asks has no end of a task in sight, so this is its chance to step aside.
    if (turn.post_.team.size() == 0 && turn.leader_ == std::this_thread::get_id()) turn.KeepPlace();
    return turn.IsAbandoned();
  };
  return {.struct_size = sizeof(QuernCall),
          .tensors = tensors,
          .packed = packed,
          .workspace = workspace,
          .host = this,
          .parallel_for = [](void* host, int64_t count, QuernTask task,
                             void* closure) { kTurn(host).Run({count, task, closure, false}); },
          .allocate_output = [](void* host, size_t, size_t rank, const int64_t* shape) -> void* {
            const OutputAllocator* own = kTurn(host).allocator_;
            return own != nullptr ? (*own)({shape, rank}) : nullptr;
          },
          .is_abandoned = kIsAbandoned,
          .parallel_for_unless_abandoned = [](void* host, int64_t count, QuernTask task,
                                              void* closure) -> int32_t {
            kTurn(host).Run({count, task, closure, true});
            return Team::IsInTask() ? 0 : kTurn(host).IsAbandoned();
          }};
}

// As tasks, so that it can step aside for requests.
void CpuTurn::ForEachChunk(std::span<std::byte> memory, Producer body) {
  constexpr int64_t kChunkBytes = 64 << 10;
  const int64_t bytes = std::ssize(memory);
  ParallelFor((bytes + kChunkBytes - 1) / kChunkBytes, [&](int64_t index) {
    const int64_t begin = index * kChunkBytes;
    body(memory.subspan(begin, std::min(kChunkBytes, bytes - begin)), begin);
  });
}

absl::Status CpuTurn::Generate(std::byte* memory, int64_t bytes, Producer produce) {
  ForEachChunk({memory, static_cast<size_t>(bytes)}, produce);
  return absl::OkStatus();
}

absl::Status CpuTurn::Fill(std::byte* memory, int64_t bytes, uint8_t value) {
  return Generate(memory, bytes, [value](std::span<std::byte> chunk, int64_t) {
    std::memset(chunk.data(), value, chunk.size());
  });
}

absl::Status CpuTurn::Download(const std::byte* memory, int64_t bytes, void* to) {
  return Upload(static_cast<std::byte*>(to), bytes, memory);
}

void CpuTurn::PrepareToTime(std::span<std::byte> cold) {
  cpu_.dispatcher_.AwaitFullTeam(post_);
  // In a model the workers are already spinning, so give them time to wake.
  const Clock::time_point awake = Clock::now() + std::chrono::microseconds(150);
  ForEachChunk(cold, [](std::span<std::byte> chunk, int64_t) { EvictFromCaches(chunk); });
  while (Clock::now() < awake) std::this_thread::yield();
}

absl::StatusOr<std::optional<double>> CpuTurn::Seconds(Work work, bool /*capturable*/) {
  const Clock::time_point start = Clock::now();
  const absl::Duration waited = waiting_;
  ABSL_RETURN_IF_ERROR(work());
  const std::chrono::duration<double> elapsed = Clock::now() - start;
  if (level_ != Priority::kRequest && post_.disturbed) return std::nullopt;
  return elapsed.count() - absl::ToDoubleSeconds(waiting_ - waited);
}

}  // namespace quern
