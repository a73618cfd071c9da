#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {

const LoweringTable& Lowerings() {
  static const LoweringTable table = [] {
    LoweringTable all;
    for (const auto add : {AddActivations,
                           AddAttention,
                           AddContainers,
                           AddConvolutions,
                           AddDictionaries,
                           AddEinsum,
                           AddElementwise,
                           AddFeatures,
                           AddFusedAttention,
                           AddFusedLayers,
                           AddFusedNormalizations,
                           AddGenerators,
                           AddGroupQueryAttention,
                           AddImages,
                           AddIndexing,
                           AddLinearAttention,
                           AddLinearModels,
                           AddLosses,
                           AddNormalizations,
                           AddOneToOne,
                           AddOptimizers,
                           AddPadding,
                           AddPooling,
                           AddProducts,
                           AddQuantization,
                           AddRecurrences,
                           AddReductions,
                           AddShapes,
                           AddSignals,
                           AddTrees,
                           AddUnpooling}) {
      add(all);
    }
    AddBlockWeights(all);
    AddQuantizedLayers(all);
    AddStrings(all);
    return all;
  }();
  return table;
}

}  // namespace quern::onnx_import
