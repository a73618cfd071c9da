#include "server/engine/device/cpu.h"

#include <algorithm>

#include "server/engine/device/host_memory.h"
#include "server/engine/system/machine.h"

namespace quern {

using Clock = std::chrono::steady_clock;

Cpu::Cpu(const Plugins& plugins, int threads, int64_t memory_limit_bytes)
    : Device(QUERN_DEVICE_KIND_CPU, ProcessorModel(),
             Backend::Serving(plugins, QUERN_DEVICE_KIND_CPU, ""), memory_limit_bytes,
             HostMemory()),
      pool_(threads) {}

void Cpu::ReleaseArenas() {
  const CpuTurn turn(*this, Priority::kRequest);
  arena_.Release();
}

absl::StatusOr<Reservation> Cpu::ReserveOrWait(int64_t bytes, std::string_view purpose) {
  absl::StatusOr<Reservation> reservation = memory().Reserve(bytes, purpose);
  if (reservation.ok() || bytes > AvailableBytes()) return reservation;
  ReleaseArenas();
  return memory().Reserve(bytes, purpose);
}

absl::Status Cpu::WithTurn(Priority priority, absl::FunctionRef<absl::Status(Turn&)> body) {
  CpuTurn turn(*this, priority);
  return body(turn);
}

CpuTurn::CpuTurn(Cpu& cpu, Priority priority) : cpu_(cpu), priority_(priority) { Enter(); }

CpuTurn::~CpuTurn() {
  if (arena_.memory) cpu_.arena_.Return(std::move(arena_));
  Leave();
}

absl::StatusOr<std::byte*> CpuTurn::Arena(int64_t bytes) {
  // Requests run in the middle of any other turn.
  ABSL_ASSIGN_OR_RETURN(arena_, priority_.level == Priority::kRequest
                                    ? cpu_.arena_.Take(bytes)
                                    : cpu_.arena_.TakeAnother(bytes));
  return arena_.memory.get();
}

void CpuTurn::Enter() {
  // A turn that had to push in is kept for a moment, or a busy device would starve it.
  constexpr std::chrono::milliseconds kGuaranteedSlice(2);
  if (!cpu_.turnstile_.Enter(priority_)) preemptible_from_ = Clock::now() + kGuaranteedSlice;
}

void CpuTurn::Leave() {
  cpu_.pool_.Rest();
  cpu_.turnstile_.Leave();
}

bool CpuTurn::Requested() const {
  return cpu_.turnstile_.RequestWaiting() && Clock::now() >= preemptible_from_;
}

void CpuTurn::Yield() {
  interrupted_ = true;
  Leave();
  Enter();
}

void CpuTurn::Dispatch(void* turn, int64_t count, QuernTask task, void* closure) {
  auto& self = *static_cast<CpuTurn*>(turn);
  self.cpu_.pool_.ParallelFor(count, task, closure,
                              self.priority_.level == Priority::kRequest ? nullptr : &self);
}

void* CpuTurn::AllocateOutput(void* turn, size_t /*output*/, size_t rank, const int64_t* shape) {
  const OutputAllocator* allocator = static_cast<CpuTurn*>(turn)->allocator_;
  return allocator != nullptr ? (*allocator)({shape, rank}) : nullptr;
}

QuernCall CpuTurn::Call(void* const* tensors, void* packed, void* workspace,
                        const OutputAllocator* allocator) {
  allocator_ = allocator;
  return {.struct_size = sizeof(QuernCall),
          .tensors = tensors,
          .packed = packed,
          .workspace = workspace,
          .host = this,
          .parallel_for = Dispatch,
          .allocate_output = AllocateOutput};
}

// On the pool, where requests can interrupt it.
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
  // In a model the workers are already spinning, so give them time to wake.
  const Clock::time_point awake = Clock::now() + std::chrono::microseconds(150);
  ParallelFor(cpu_.threads(), [](int64_t) {});
  ForEachChunk(cold, [](std::span<std::byte> chunk, int64_t) { EvictFromCaches(chunk); });
  while (Clock::now() < awake) std::this_thread::yield();
}

absl::StatusOr<std::optional<double>> CpuTurn::Seconds(Work work, bool /*capturable*/) {
  const Clock::time_point start = Clock::now();
  ABSL_RETURN_IF_ERROR(work());
  const std::chrono::duration<double> elapsed = Clock::now() - start;
  return interrupted_ ? std::nullopt : std::optional(elapsed.count());
}

}  // namespace quern
