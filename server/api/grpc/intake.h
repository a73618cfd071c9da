#pragma once

#include <list>

#include "absl/synchronization/mutex.h"
#include "grpcpp/server_context.h"
#include "server/engine/device/memory.h"
#include "server/engine/system/ticker.h"

namespace quern::api {

// Keeps the messages that are still arriving within the memory limit. gRPC tells a message's size
// only once it has all of it, so this watches the process grow instead, and ends the latest calls
// when the growth no longer fits. Thread-safe.
class Intake {
 public:
  // In the order in which they are ended. A stranger has shown no token. A stream may only be
  // waiting for its next message.
  enum class Sender { kStranger, kCall, kStream };

 private:
  struct Entry {
    grpc_call* call;
    Sender sender;
    // What was uncounted when it was first noticed.
    std::optional<int64_t> uncounted_bytes;
    absl::Status refusal;
  };

 public:
  // Lasts while a call waits for a message.
  class Reading {
   public:
    Reading(Intake& intake, grpc::ServerContextBase& context, Sender sender);
    Reading(const Reading&) = delete;
    ~Reading();

    // Not OK if the call has been ended, which its client has been told.
    absl::Status refusal() const;

   private:
    Intake& intake_;
    std::list<Entry>::iterator entry_;
  };

  explicit Intake(MemoryBudget& memory) : memory_(memory) {}

 private:
  bool Watch();
  int64_t MeasureUncounted(bool must_trim);
  void Refuse(Entry& entry, absl::Status refusal) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Shed(int64_t arriving_bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  MemoryBudget& memory_;
  mutable absl::Mutex mutex_;
  // From old to new.
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);

  // The rest is the ticker's alone.
  std::vector<std::pair<grpc_call*, absl::Status>> to_end_;
  // What the process has beyond its budget when nothing is arriving, and what it had a while ago.
  std::optional<int64_t> calm_bytes_;
  int64_t earlier_bytes_ = 0, trimmed_bytes_ = 0;
  int steady_ticks_ = 0, ticks_to_pass_ = 0;
  bool has_shed_ = false;
  Ticker ticker_{[this] { return Watch(); }, [this] { calm_bytes_.reset(); }};
};

}  // namespace quern::api
