#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plugins/sdk/strided_loop.h"

namespace quern::sdk {

// One or more Elemwise and PowC operations that run as one pass.
struct Chain {
  static constexpr size_t kMaxTensors = 24;
  struct Link {
    // PowC has the mode "POW_C", and its exponent as a parameter.
    std::string mode;
    std::array<double, 2> parameters{};
    std::vector<uint32_t> inputs;
    uint32_t output;

    // Empty for any other operation.
    static std::optional<Link> Parse(const Operation& operation);
  };

  // Empty for any other problem, or for one with more operands than a loop can walk.
  static std::optional<Chain> Parse(const Problem& problem);

  std::vector<Link> links;
  // Tensor i of the problem is an input if i is below this, and the output if equal.
  size_t input_count;
  StridedLoop loop;
};

}  // namespace quern::sdk
