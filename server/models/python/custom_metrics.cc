#include "server/models/python/custom_metrics.h"

#include <cmath>

namespace quern {

void CustomMetrics::Apply(const python::Metric& change) {
  const absl::MutexLock lock(mutex_);
  Series& series = table_[{change.name(), {change.labels().begin(), change.labels().end()}}];
  series.kind = change.kind();
  series.description = change.description();
  for (double bound : change.bounds()) series.buckets.try_emplace(bound);
  if (series.kind == python::Metric::HISTOGRAM) series.buckets.try_emplace(HUGE_VAL);
  if (!change.has_value()) return;
  series.value = change.value() + (change.replaces() ? 0 : series.value);
  if (!series.buckets.empty()) ++series.buckets.lower_bound(change.value())->second;
}

void CustomMetrics::AddTo(Table& table) const {
  const absl::MutexLock lock(mutex_);
  for (const auto& [key, series] : table_) {
    const auto [entry, is_new] = table.try_emplace(key, series);
    if (is_new) continue;
    entry->second.value += series.value;
    for (const auto& [bound, count] : series.buckets) entry->second.buckets[bound] += count;
  }
}

}  // namespace quern
