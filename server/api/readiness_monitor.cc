#include "server/api/readiness_monitor.h"

#include "server/engine/system/log.h"

namespace quern::api {

ReadinessMonitor::ReadinessMonitor(const Core& core) : core_(core) {
  core_.models.OnChange([this] { Update(); });
  for (const Device* device : core_.models.engine().devices()) {
    device->health().OnLoss([this] {
      const absl::MutexLock lock(listener_mutex_);
      has_lost_device_ = true;
      if (listener_) listener_(false);
    });
  }
}

ReadinessMonitor::~ReadinessMonitor() {
  core_.models.OnChange(nullptr);
  for (const Device* device : core_.models.engine().devices()) device->health().OnLoss(nullptr);
}

void ReadinessMonitor::Listen(std::function<void(bool)> listener) {
  {
    const absl::MutexLock lock(listener_mutex_);
    listener_ = std::move(listener);
  }
  Update();
}

void ReadinessMonitor::ReportStart() {
  const absl::MutexLock lock(update_mutex_);
  logged_ = core_.Readiness();
  Publish(logged_->ok());
  if (logged_->ok()) return LogInfo("started, and ready");
  LogWarning(absl::StrCat("started, but not ready: ", logged_->message()));
}

void ReadinessMonitor::Update() {
  const absl::MutexLock lock(update_mutex_);
  const absl::Status readiness = core_.Readiness();
  Publish(readiness.ok());
  if (!logged_ || *logged_ == readiness || core_.stopping.stop_requested()) return;
  logged_ = readiness;
  if (readiness.ok()) return LogInfo("now ready");
  LogWarning(absl::StrCat("not ready: ", readiness.message()));
}

void ReadinessMonitor::Publish(bool ready) {
  const absl::MutexLock lock(listener_mutex_);
  // The device may have been lost since the update looked.
  if (listener_) listener_(ready && !has_lost_device_);
}

}  // namespace quern::api
