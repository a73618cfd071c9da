#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "server/engine/device/priority.h"

namespace quern {

// Guesses what a batch of one model will take from the size of its inputs, by what others took.
class EffortLog {
 public:
  // Sizes of one class are within a factor of two.
  static int ClassOf(int64_t input_bytes);

  void Record(int size_class, Effort effort);
  // A class that it has not met is scaled from the nearest that it has. With none, the work is 0.
  Effort Expect(int size_class) const;

 private:
  std::array<std::optional<Effort>, 64> by_class_;
};

}  // namespace quern
