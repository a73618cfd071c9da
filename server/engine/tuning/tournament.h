#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace quern {

// Decides whom to time next. Contenders take turns, so that a slow spell of the machine hits them
// alike, and one whose best time is far behind drops out. It has no clock of its own.
class Tournament {
 public:
  explicit Tournament(size_t contenders) : contenders_(contenders) {}

  // Empty once it is over.
  std::optional<size_t> Next() const;
  // For the contender that Next gave.
  void Record(double seconds);
  // Takes out that contender without a time.
  void Withdraw();

  // Empty if it has no sample.
  std::optional<double> MedianSeconds(size_t contender) const;

 private:
  struct Contender {
    std::vector<double> samples;
    bool running = true;
  };
  void Advance();
  void DropSlowContenders();

  std::vector<Contender> contenders_;
  size_t round_ = 0;
  size_t turn_ = 0;
};

double Median(std::vector<double> samples);

}  // namespace quern
