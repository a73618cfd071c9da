#include "server/api/readiness_monitor.h"

#include "server/engine/system/log.h"

namespace quern::api {

ReadinessMonitor::ReadinessMonitor(const Core& core) : core_(core) {
  core_.models.OnChange([this] { Update(); });
}

ReadinessMonitor::~ReadinessMonitor() { core_.models.OnChange(nullptr); }

void ReadinessMonitor::ReportStart() {
  const absl::MutexLock lock(mutex_);
  logged_ = core_.Readiness();
  if (logged_->ok()) return LogInfo("started, and ready");
  LogWarning(absl::StrCat("started, but not ready: ", logged_->message()));
}

void ReadinessMonitor::Update() {
  const absl::MutexLock lock(mutex_);
  const absl::Status readiness = core_.Readiness();
  if (!logged_ || *logged_ == readiness || core_.models.is_draining()) return;
  logged_ = readiness;
  if (readiness.ok()) return LogInfo("now ready");
  LogWarning(absl::StrCat("not ready: ", readiness.message()));
}

}  // namespace quern::api
