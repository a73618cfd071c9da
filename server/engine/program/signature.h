#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/graph.h"

namespace quern {

// A shape for each of a graph's inputs.
using Signature = std::vector<Dims>;

// The declared shapes, with an open first axis taken to be a batch of one. Other axes stay open.
Signature DefaultSignature(const Graph& graph);
// Static and modest ones, the likeliest to suit the graph first.
std::vector<Signature> GuessSignatures(const Graph& graph);
bool IsStatic(const Signature& signature);
// Fails unless it is static, and fits what the graph declares for its inputs.
absl::Status CheckSignature(const Signature& signature, const Graph& graph);

// Reads "x=1,3,8,8 y=1; x=4,3,8,8 y=4". In place of an input, "length=128" sets an axis wherever
// the graph names it, also within a name such as "past + length". What is left out has its default.
absl::StatusOr<std::vector<Signature>> ParseSignatures(std::string_view text, const Graph& graph);
// The one that the graph's file says it was traced with, if it does and if that still fits. A
// configuration may have fixed other extents.
std::vector<Signature> TracedSignatures(const Graph& graph);

}  // namespace quern
