#include "server/engine/tuning/tournament.h"

#include <algorithm>
#include <cmath>

namespace quern {
namespace {

// After each round, a contender drops out if its best time is this many times the best median.
constexpr double kDropRatios[] = {3, 1.6, 1.25, 1.2, 1.1, 1.1, 1.05, 1.05, 1.05};
constexpr size_t kMinRounds = 3;

}  // namespace

double Median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

std::optional<size_t> Tournament::Next() const {
  const auto running = std::ranges::count(contenders_, true, &Contender::running);
  const bool decided = running == 0 || (running == 1 && round_ >= kMinRounds);
  if (decided || round_ == std::size(kDropRatios)) return std::nullopt;
  return turn_;
}

void Tournament::Record(double seconds) {
  contenders_[turn_].samples.push_back(seconds);
  Advance();
}

void Tournament::Withdraw() {
  contenders_[turn_] = {.running = false};
  Advance();
}

std::optional<double> Tournament::MedianSeconds(size_t contender) const {
  const std::vector<double>& samples = contenders_[contender].samples;
  return samples.empty() ? std::nullopt : std::optional(Median(samples));
}

void Tournament::Advance() {
  do {
    if (++turn_ < contenders_.size()) continue;
    DropSlowContenders();
    turn_ = 0;
    ++round_;
  } while (Next() && !contenders_[turn_].running);
}

void Tournament::DropSlowContenders() {
  double best = INFINITY;
  for (const Contender& contender : contenders_) {
    if (contender.running) best = std::min(best, Median(contender.samples));
  }
  for (Contender& contender : contenders_) {
    contender.running =
        contender.running && std::ranges::min(contender.samples) <= kDropRatios[round_] * best;
  }
}

}  // namespace quern
