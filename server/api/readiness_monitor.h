#pragma once

#include <functional>
#include <optional>

#include "absl/synchronization/mutex.h"
#include "server/api/core.h"

namespace quern::api {

// Follows Core::Readiness for those who cannot ask for it: the log, and gRPC's health service.
// Thread-safe.
class ReadinessMonitor {
 public:
  explicit ReadinessMonitor(const Core& core);
  ~ReadinessMonitor();

  // The listener hears the readiness now, and then before each call that changes it returns.
  // Replacing it waits for a report that is under way.
  void Listen(std::function<void(bool ready)> listener);
  // Logs how the start-up loads have ended. Every later change is logged too.
  void ReportStart();

 private:
  void Update();
  void Publish(bool ready);

  const Core& core_;

  absl::Mutex update_mutex_;
  // Empty until the start has been reported.
  std::optional<absl::Status> logged_ ABSL_GUARDED_BY(update_mutex_);

  // A device reports its loss under a lock that an update takes too, so that report needs only this
  // mutex.
  absl::Mutex listener_mutex_ ABSL_ACQUIRED_AFTER(update_mutex_);
  std::function<void(bool)> listener_ ABSL_GUARDED_BY(listener_mutex_);
  bool has_lost_device_ ABSL_GUARDED_BY(listener_mutex_) = false;
};

}  // namespace quern::api
