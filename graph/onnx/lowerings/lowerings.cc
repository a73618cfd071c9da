#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {

const LoweringTable& Lowerings() {
  static const LoweringTable table = [] {
    LoweringTable all;
    for (const auto add : {AddActivations,
                           AddAttention,
                           AddContainers,
                           AddConvolutions,
                           AddEinsum,
                           AddElementwise,
                           AddFusedAttention,
                           AddFusedLayers,
                           AddFusedNormalizations,
                           AddGenerators,
                           AddGroupQueryAttention,
                           AddImages,
                           AddIndexing,
                           AddLosses,
                           AddNormalizations,
                           AddPadding,
                           AddPooling,
                           AddProducts,
                           AddQuantization,
                           AddRecurrences,
                           AddReductions,
                           AddShapes}) {
      add(all);
    }
    AddBlockWeights(all);
    AddQuantizedLayers(all);
    return all;
  }();
  return table;
}

}  // namespace quern::onnx_import
