#pragma once

#include <string>

#include "absl/synchronization/mutex.h"
#include "server/engine/system/machine.h"
#include "server/models/model_registry.h"

namespace quern::api {

// Reads the numbers when it is scraped, so requests pay nothing for metrics. Thread-safe.
class Metrics {
 public:
  // Whose load it reports.
  struct Hardware {
    bool cpu = true, gpu = true;
  };
  Metrics(const ModelRegistry& models, Hardware hardware) : models_(models), hardware_(hardware) {}

  // In Prometheus's text format.
  std::string Text();

 private:
  const ModelRegistry& models_;
  const Hardware hardware_;
  absl::Mutex mutex_;
  MachineLoad last_load_ ABSL_GUARDED_BY(mutex_) = ReadMachineLoad();
  // By UUID.
  std::map<std::string, double> first_joules_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern::api
