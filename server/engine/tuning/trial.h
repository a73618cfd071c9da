#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace quern {

// What became of one candidate when its problem was tuned.
struct Trial {
  // Numbered as in algorithm_cache.proto.
  enum class Outcome { kTimed = 1, kUntimed = 2, kWrongAnswer = 3, kFailed = 4 };

  std::string algorithm;
  Outcome outcome = Outcome::kUntimed;
  double seconds = 0;
  std::string note;

  bool disqualified() const {
    return outcome == Outcome::kWrongAnswer || outcome == Outcome::kFailed;
  }
};
using Trials = std::vector<Trial>;

// Null if the algorithm has none.
inline const Trial* FindTrial(const Trials& trials, std::string_view algorithm) {
  for (const Trial& trial : trials) {
    if (trial.algorithm == algorithm) return &trial;
  }
  return nullptr;
}

// Watches long work. Both are called on the thread that does it.
struct Observer {
  std::function<void(std::string_view activity, size_t done, size_t total)> progress =
      [](std::string_view, size_t, size_t) {};
  std::function<bool()> cancelled = [] { return false; };
};

}  // namespace quern
