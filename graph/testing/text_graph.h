// Small graphs for tests, in a line of text for each tensor.
#pragma once

#include <string>
#include <string_view>

#include "graph/ir/graph.h"

namespace quern {

const OperatorRegistry& TestOperators();

// Lines such as these, of which the last gives the outputs:
//   input x 1,3,8,8
//   const w 4,3,1,1            (every element is 0.5)
//   const zero 1 0             (or the value that follows)
//   ints shape 1,-1
//   y = Convolution x w strides=2,2
//   output y
Graph MakeGraph(std::string_view text);

// Of its inputs.
std::vector<Dims> DeclaredShapes(const Graph& graph);

// "y=Convolution z=RELU".
std::string ListNodes(const Graph& graph);

}  // namespace quern
