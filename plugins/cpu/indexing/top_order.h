#pragma once

#include <optional>

#include "plugins/sdk/problem.h"

namespace quern::cpu {

// The attributes of a TopIndices.
struct TopOrder {
  static std::optional<TopOrder> Parse(const sdk::Problem& problem) {
    const sdk::Operation* plain = problem.Single("TopIndices", {"axis", "order", "ties"});
    if (plain == nullptr && !problem.Single("TopIndices", {"axis", "nan_wins", "order", "ties"}))
      return {};
    const sdk::Operation& operation = problem.operations[0];
    const bool largest = operation.Text("order") == "LARGEST";
    return TopOrder{operation.Int("axis"), largest, operation.Text("ties") == "LAST",
                    largest || (plain == nullptr && operation.Int("nan_wins") != 0)};
  }

  int64_t axis;
  bool largest, last_wins, nan_wins;
};

}  // namespace quern::cpu
