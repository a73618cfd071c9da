#pragma once

#include <deque>

#include "absl/synchronization/mutex.h"
#include "server/engine/device/helpers.h"
#include "server/engine/device/roster.h"

namespace quern {

// Carries out the roster: it gives each run a team, and moves helpers between the teams. A new run
// starts at once, while those that make way for it finish their tasks. Thread-safe.
class Dispatcher {
 public:
  // One run's place. Only the run's own thread passes it to the functions below.
  class Post {
   public:
    explicit Post(int most_workers) : team(most_workers) {}

    Team team;
    // The domain that the leader belongs in.
    std::atomic<int> home = 0;
    // Set whenever it has less than the largest team.
    std::atomic<bool> disturbed = false;

   private:
    friend class Dispatcher;
    Roster::Run run_;
    std::vector<int> helpers_by_domain_;
    bool is_waiting_ = false;
    absl::Mutex caller_mutex_;
    const std::function<bool()>* cancelled_ ABSL_GUARDED_BY(caller_mutex_) = nullptr;
  };

  explicit Dispatcher(const Topology& topology);

  // These three return once the run has cores.
  Post& Enter(const Priority& priority);
  void AwaitCores(Post& post);
  // From now on it has the largest team or none. Those that have made way for it have stopped.
  void AwaitFullTeam(Post& post);

  // Returns the time for which it had each core, added up.
  absl::Duration Leave(Post& post);

  // For a leader to call between loops. It is nearly free unless a review is pending.
  void ReviewIfDue();
  // For calling every few milliseconds. It notices runs that are cancelled, or that have become
  // long. Returns whether there is any run.
  bool Watch();

 private:
  void Assign() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DeployHelpers() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SetReview(absl::Time time) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WaitForCores(Post& post) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int largest_team_;
  absl::Mutex mutex_;
  Roster roster_ ABSL_GUARDED_BY(mutex_);
  // A helper may look at a team after its run has left, so posts are used again and never freed.
  std::deque<Post> posts_ ABSL_GUARDED_BY(mutex_);
  std::vector<Post*> taken_ ABSL_GUARDED_BY(mutex_), vacant_ ABSL_GUARDED_BY(mutex_);
  std::vector<Helpers::Demand> demands_ ABSL_GUARDED_BY(mutex_);
  // In nanoseconds since the Unix epoch.
  std::atomic<int64_t> review_ = INT64_MAX;
  Helpers helpers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern
