#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/graph.h"

namespace quern {

// A shape for each of a graph's inputs. Each signature has a plan of its own.
using Signature = std::vector<Dims>;

// The declared shapes, with an open first axis taken to be a batch of one. Other axes stay open.
Signature DefaultSignature(const Graph& graph);
// Static and modest ones, the likeliest to suit the graph first.
std::vector<Signature> GuessSignatures(const Graph& graph);
bool IsStatic(const Signature& signature);

// Reads "x=1,3,8,8 y=1; x=4,3,8,8 y=4". An input that is left out has its default shape.
absl::StatusOr<std::vector<Signature>> ParseSignatures(std::string_view text, const Graph& graph);
std::string FormatSignature(const Signature& signature, const Graph& graph);

}  // namespace quern
