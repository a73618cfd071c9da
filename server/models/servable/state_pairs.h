// Which of a graph's inputs a sequence keeps, and which outputs give their next values.
#pragma once

#include <set>

#include "graph/ir/graph.h"
#include "proto/model_config.pb.h"

namespace quern {

struct StatePair {
  // An input with no output keeps what the sequence last sent.
  std::string input, output;
  // Absent for a pair that the option `state` names.
  std::optional<inference::ModelSequenceBatching::State> configured;
};

// Those of the configuration, and then those of the option, such as "past.*=present.*, memory".
absl::StatusOr<std::vector<StatePair>> FindStatePairs(const inference::ModelConfig& config,
                                                      std::string_view option, const Graph& graph);

std::set<std::string> OutputsOf(std::span<const StatePair> pairs);

}  // namespace quern
