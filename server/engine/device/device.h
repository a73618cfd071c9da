#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/ir/problem.h"
#include "graph/ir/side.h"
#include "server/engine/device/backend.h"
#include "server/engine/device/memory.h"
#include "server/engine/device/priority.h"
#include "server/engine/device/turn.h"

namespace quern {

// Something that runs kernels, with the plugins that compete on it and its memory. Thread-safe.
class Device {
 public:
  virtual ~Device() = default;

  // "cpu" or "cuda:0".
  const std::string& name() const { return name_; }
  const std::string& description() const { return description_; }
  virtual Side side() const = 0;
  // How many the largest team has, which kernels cut their work for. It is 0 for an accelerator.
  virtual int workers() const = 0;
  // Everything that timings depend on besides the problem.
  std::string Environment() const;
  std::span<const Backend> backends() const { return backends_; }
  Health& health() const { return health_; }

  MemoryBudget& memory() { return memory_; }
  // The budget of memory that the host can touch.
  virtual MemoryBudget& host_memory() = 0;
  int64_t unused_bytes() const { return memory_.limit_bytes() - memory_.used_bytes(); }
  // What the budget has left for a plan, which can reuse the arenas that are being kept.
  int64_t AvailableBytes() const { return memory_.limit_bytes() - memory_.held_bytes(); }
  // Gives those back. One that a run is using goes when that ends.
  virtual void ReleaseArenas() = 0;

  // Listing can be slow, and the heuristic looks no further than the plugin with the reference, if
  // that plugin has something better too.
  enum class Listing { kAll, kForHeuristic };
  std::vector<Candidate> ListCandidates(const Problem& problem,
                                        Listing listing = Listing::kAll) const;
  // It is listed as unusable for this problem from now on.
  void Disqualify(const Problem& problem, const std::string& algorithm, std::string_view failure);
  absl::StatusOr<Kernel> CreateKernel(const Problem& problem, const Candidate& candidate) const;
  // For an algorithm that was chosen for another problem. Fails if it cannot run this one.
  absl::StatusOr<std::pair<Candidate, Kernel>> DescribeAndCreateKernel(const Problem& problem,
                                                                       const Candidate& like) const;

  // Returns once all that `body` began has ended.
  virtual absl::Status WithTurn(Priority priority, absl::FunctionRef<absl::Status(Turn&)> body) = 0;

 protected:
  Device(std::string name, std::string description, std::vector<Backend> backends,
         int64_t memory_limit_bytes, MemoryBudget::Source source);

 private:
  const std::string name_, description_;
  const std::vector<Backend> backends_;
  mutable Health health_;
  MemoryBudget memory_;
  mutable absl::Mutex mutex_;
  // From a problem's key and an algorithm to how it failed.
  std::map<std::pair<std::string, std::string>, std::string> failures_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern
