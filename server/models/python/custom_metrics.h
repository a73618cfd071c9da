#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "proto/python_worker.pb.h"

namespace quern {

// What a Python model counts through `MetricFamily`, over all its workers. Thread-safe.
class CustomMetrics {
 public:
  struct Series {
    python::Metric::Kind kind = python::Metric::COUNTER;
    std::string description;
    // For a histogram, the sum.
    double value = 0;
    // By their upper bounds, and not cumulative.
    std::map<double, uint64_t> buckets;
  };
  // By name and labels.
  using Table = std::map<std::pair<std::string, std::map<std::string, std::string>>, Series>;

  void Apply(const python::Metric& change);
  // As in Triton, models that use the same name and labels share a series.
  void AddTo(Table& table) const;

 private:
  mutable absl::Mutex mutex_;
  Table table_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern
