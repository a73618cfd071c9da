#include "graph/mge/lowerings.h"

#include "graph/mge/operator_names.h"

namespace quern::mge {

const LoweringTable& Lowerings() {
  static const LoweringTable* const table = [] {
    auto* all = new LoweringTable;
    for (std::string_view name : {kInputOperator,
                                  {"ImmutableTensor"},
                                  {"SharedDeviceTensor"},
                                  {"MultipleDeviceTensorHolder"}}) {
      (*all)[std::string(name)].count_outputs = [](const Operation& operation) {
        return operation.tensors.size();
      };
    }
    AddArithmetic(*all);
    AddLayers(*all);
    AddShapes(*all);
    return all;
  }();
  return *table;
}

const Lowering* FindLowering(std::string_view type) {
  const auto found = Lowerings().find(type);
  return found != Lowerings().end() ? &found->second : nullptr;
}

}  // namespace quern::mge
