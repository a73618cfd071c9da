#pragma once

#include <atomic>
#include <string>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "plugins/abi/plugin.h"

namespace quern {

// Calls into plugins for one device, and remembers if one reports it lost. Thread-safe.
class Health {
 public:
  explicit Health(std::string device) : device_(std::move(device)) {}

  // Passes the error buffer last.
  template <typename Function, typename... Arguments>
  absl::Status Invoke(Function function, Arguments... arguments) {
    QuernError error;
    error.struct_size = sizeof(error);
    error.device_lost = 0;
    error.message[0] = 0;
    const QuernStatus code = function(arguments..., &error);
    return code == QUERN_OK ? absl::OkStatus() : Fail(code, error);
  }

  // UNAVAILABLE with the first fault, once the device is lost.
  absl::Status status() const;

 private:
  absl::Status Fail(QuernStatus code, const QuernError& error);

  const std::string device_;
  std::atomic<bool> lost_ = false;
  mutable absl::Mutex mutex_;
  absl::Status fault_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern
