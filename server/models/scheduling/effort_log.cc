#include "server/models/scheduling/effort_log.h"

#include <bit>
#include <cmath>

namespace quern {

int EffortLog::ClassOf(int64_t input_bytes) {
  return std::bit_width(static_cast<uint64_t>(input_bytes));
}

void EffortLog::Record(int size_class, Effort effort) {
  std::optional<Effort>& known = by_class_[size_class];
  // A run that lost its core to another process must not make the next ones count as long.
  if (known) effort.work = std::min(effort.work, 2 * known->work);
  known = effort;
}

Effort EffortLog::Expect(int size_class) const {
  if (const std::optional<Effort>& known = by_class_[size_class]) return *known;
  for (int distance = 1; distance < std::ssize(by_class_); ++distance) {
    for (const int other : {size_class - distance, size_class + distance}) {
      if (other >= 0 && other < std::ssize(by_class_) && by_class_[other])
        return {by_class_[other]->work * std::exp2(size_class - other)};
    }
  }
  return {};
}

}  // namespace quern
