#include "server/engine/device/health.h"

#include <cstring>

#include "absl/strings/str_cat.h"
#include "server/engine/system/log.h"

namespace quern {

absl::Status Health::Fail(QuernStatus code, const QuernError& error) {
  const std::string_view message(error.message, strnlen(error.message, sizeof(error.message)));
  if (error.device_lost == 0) return {static_cast<absl::StatusCode>(code), message};
  const absl::MutexLock lock(mutex_);
  if (!lost_.exchange(true)) {
    fault_ = absl::UnavailableError(
        absl::StrCat(device_, " is lost until the daemon restarts: ", message));
    LogError(fault_.message());
  }
  return fault_;
}

absl::Status Health::status() const {
  if (!lost_) return absl::OkStatus();
  const absl::MutexLock lock(mutex_);
  return fault_;
}

}  // namespace quern
