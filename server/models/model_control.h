#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace quern {

// Who decides which models are loaded. All but the first mode are Triton's.
struct ModelControl {
  enum class Mode {
    // Every model loads at start, and clients may load and unload.
    kOpen,
    // Every model loads at start, and nothing changes.
    kNone,
    // The models follow the repositories.
    kPoll,
    // Only the models that are named load at start, and clients may load and unload.
    kExplicit,
  };

  bool admits_clients() const { return mode == Mode::kOpen || mode == Mode::kExplicit; }
  bool polls() const { return mode == Mode::kPoll && poll_interval > absl::ZeroDuration(); }
  bool loads_all_at_start() const {
    return mode != Mode::kExplicit || std::ranges::count(first_models, "*") > 0;
  }

  Mode mode = Mode::kOpen;
  std::vector<std::string> first_models;
  absl::Duration poll_interval = absl::Seconds(15);
};

}  // namespace quern
