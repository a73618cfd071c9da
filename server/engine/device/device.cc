#include "server/engine/device/device.h"

#include <algorithm>
#include <utility>

#include "server/engine/device/abi_problem.h"
#include "server/engine/system/log.h"
#include "server/engine/system/machine.h"

namespace quern {

Device::Device(std::vector<std::unique_ptr<Plugin>> plugins, int threads,
               int64_t memory_limit_bytes)
    : plugins_(std::move(plugins)),
      description_(ProcessorModel()),
      memory_(memory_limit_bytes),
      pool_(threads) {}

std::string Device::Environment() const {
  std::string environment = absl::StrCat(description_, "; ", threads(), " threads");
  for (const std::unique_ptr<Plugin>& plugin : plugins_) {
    absl::StrAppend(&environment, "; ", plugin->name(), " ", plugin->build(), " (",
                    plugin->description(), ")");
  }
  return environment;
}

void Device::ReleaseArena() {
  const Turn turn(*this, Priority::kRequest);
  arena_bytes_ = 0;
  arena_ = Allocation();
}

std::vector<Candidate> Device::ListCandidates(const Problem& problem, Listing listing) const {
  const AbiProblem abi(problem, threads());
  std::vector<Candidate> all;
  for (const std::unique_ptr<Plugin>& plugin : plugins_) {
    absl::StatusOr<std::vector<Candidate>> listed = plugin->ListCandidates(*abi.get());
    if (listed.ok()) {
      std::ranges::move(*listed, std::back_inserter(all));
    } else {
      LogWarning(absl::StrCat("plugin ", plugin->name(), " failed to list its algorithms for ",
                              problem.ToString(), ": ", listed.status().message()));
    }
    if (listing == Listing::kUpToReference && std::ranges::any_of(all, &Candidate::is_reference))
      break;
  }
  return all;
}

absl::StatusOr<Kernel> Device::CreateKernel(const Problem& problem,
                                            const Candidate& candidate) const {
  return candidate.plugin->CreateKernel(*AbiProblem(problem, threads()).get(), candidate);
}

Device::Turn::Turn(Device& device, Priority priority) : device_(device), priority_(priority) {
  Enter();
}
Device::Turn::~Turn() { Leave(); }

void Device::Turn::Enter() {
  // A turn that had to push in is kept for a moment, or a busy device would starve it.
  constexpr std::chrono::milliseconds kGuaranteedSlice(2);
  if (!device_.turnstile_.Enter(priority_)) {
    preemptible_from_ = std::chrono::steady_clock::now() + kGuaranteedSlice;
  }
}

void Device::Turn::Leave() {
  device_.pool_.Rest();
  device_.turnstile_.Leave();
}

bool Device::Turn::Requested() const {
  return device_.turnstile_.RequestWaiting() &&
         std::chrono::steady_clock::now() >= preemptible_from_;
}

void Device::Turn::Yield() {
  interrupted_ = true;
  Leave();
  Enter();
}

void Device::Turn::Dispatch(void* turn, int64_t count, QuernTask task, void* closure) {
  auto& self = *static_cast<Turn*>(turn);
  self.device_.pool_.ParallelFor(count, task, closure,
                                 self.priority_.level == Priority::kRequest ? nullptr : &self);
}

void* Device::Turn::AllocateOutput(void* turn, size_t /*output*/, size_t rank,
                                   const int64_t* shape) {
  const OutputAllocator* allocator = static_cast<Turn*>(turn)->allocator_;
  return allocator != nullptr ? (*allocator)({shape, rank}) : nullptr;
}

QuernCall Device::Turn::Call(void* const* tensors, void* packed, void* workspace,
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

absl::StatusOr<std::byte*> Device::Turn::Arena(int64_t bytes) {
  if (!device_.arena_ || bytes > device_.arena_bytes_) {
    device_.arena_bytes_ = 0;
    device_.arena_ = Allocation();
    ABSL_ASSIGN_OR_RETURN(device_.arena_, device_.memory_.Allocate(bytes, "the activations"));
    device_.arena_bytes_ = bytes;
  }
  return device_.arena_.get();
}

}  // namespace quern
