// Quern's own graph format, proto/graph.proto.
#pragma once

#include <string_view>

#include "graph/ir/graph.h"

namespace quern {
namespace v1 {
class Graph;
}

inline constexpr uint32_t kGraphFormatVersion = 1;

// Takes the constants' data out of `stored`.
absl::StatusOr<Graph> FromProto(v1::Graph& stored, const OperatorRegistry& registry);

absl::StatusOr<Graph> ParseBinaryGraph(std::string_view bytes, const OperatorRegistry& registry);
absl::StatusOr<Graph> ParseTextGraph(std::string_view text, const OperatorRegistry& registry);

}  // namespace quern
