// How each of MegEngine's operators is written as Quern's.
#pragma once

#include <functional>
#include <map>

#include "graph/mge/mge_node.h"

namespace quern::mge {

// In place of an output that serves only training, such as a normalization's statistics.
inline constexpr ValueId kTrainingOutput = -1;

using Results = std::vector<ValueId>;

struct Lowering {
  // Null for the operators that bring tensors into the graph, which the importer handles itself.
  std::function<Results(MgeNode&)> lower;
  // Version 1 does not store this.
  size_t (*count_outputs)(const Operation&) = [](const Operation&) -> size_t { return 1; };
};

// A lowering that takes a table of parameters, and gives an Expression or Results.
template <typename Result, typename Table>
std::function<Results(MgeNode&)> WithParameters(Result (*lower)(MgeNode&, const Table&)) {
  return [lower](MgeNode& node) -> Results {
    constexpr format::Parameters kTag = format::ParametersTraits<Table>::enum_value;
    const Operation& operation = node.operation();
    if (operation.parameters_tag != kTag || operation.parameters == nullptr) {
      return {node.Fail(InvalidArgument("expected parameters of kind ", static_cast<int>(kTag),
                                        ", got ", static_cast<int>(operation.parameters_tag)))};
    }
    return {lower(node, *static_cast<const Table*>(operation.parameters))};
  };
}

template <size_t kCount>
size_t FixedCount(const Operation&) {
  return kCount;
}

using LoweringTable = std::map<std::string, Lowering, std::less<>>;
const LoweringTable& Lowerings();
// Null if there is none.
const Lowering* FindLowering(std::string_view type);

void AddArithmetic(LoweringTable& table);
void AddLayers(LoweringTable& table);
void AddShapes(LoweringTable& table);

// Puts this many of a value before and after the elements along an axis.
Expression Padded(Expression x, int64_t axis, int64_t before, int64_t after, double value);

}  // namespace quern::mge
