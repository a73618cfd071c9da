#pragma once

#include <optional>

#include "absl/synchronization/mutex.h"
#include "server/api/core.h"

namespace quern::api {

// Logs each change of Core::Readiness. Thread-safe.
class ReadinessMonitor {
 public:
  explicit ReadinessMonitor(const Core& core);
  ~ReadinessMonitor();

  // Logs how the start-up loads have ended. Every later change is logged too.
  void ReportStart();

 private:
  void Update();

  const Core& core_;

  absl::Mutex mutex_;
  // Empty until the start has been reported.
  std::optional<absl::Status> logged_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern::api
