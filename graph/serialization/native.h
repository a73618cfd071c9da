// Quern's own graph format, proto/graph.proto.
#pragma once

#include <string_view>

#include "graph/ir/graph.h"
#include "graph/ir/graph_source.h"

namespace quern {
namespace v1 {
class Constant;
class Graph;
}  // namespace v1

inline constexpr uint32_t kGraphFormatVersion = 1;

// Takes the constants' data out of `stored`.
absl::StatusOr<Graph> FromProto(v1::Graph& stored, const OperatorRegistry& registry,
                                const GraphSource& source = {});

// Reading it back gives a graph with the same results.
v1::Graph ToProto(const Graph& graph);

absl::StatusOr<Tensor> FromProto(v1::Constant& stored, const GraphSource& source = {});
v1::Constant ToProto(std::string_view name, const TensorType& type, std::string_view data);

absl::StatusOr<Graph> ParseBinaryGraph(std::string_view bytes, const OperatorRegistry& registry,
                                       const GraphSource& source = {});
absl::StatusOr<Graph> ParseTextGraph(std::string_view text, const OperatorRegistry& registry,
                                     const GraphSource& source = {});

}  // namespace quern
