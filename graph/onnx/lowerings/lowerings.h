// How each ONNX operator is written in the IR.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "graph/onnx/lowerings/onnx_node.h"

namespace quern::onnx_import {

// Returns the value of the node's first output.
using Lowering = std::function<ValueId(OnnxNode&)>;
// By name, which outside the standard domain is "domain.Name".
using LoweringTable = std::map<std::string, Lowering, std::less<>>;

const LoweringTable& Lowerings();

void AddActivations(LoweringTable& table);
void AddAttention(LoweringTable& table);
void AddBlockWeights(LoweringTable& table);
void AddContainers(LoweringTable& table);
void AddConvolutions(LoweringTable& table);
void AddDictionaries(LoweringTable& table);
void AddEinsum(LoweringTable& table);
void AddElementwise(LoweringTable& table);
void AddFeatures(LoweringTable& table);
void AddFusedAttention(LoweringTable& table);
void AddFusedLayers(LoweringTable& table);
void AddFusedNormalizations(LoweringTable& table);
void AddGenerators(LoweringTable& table);
void AddGroupQueryAttention(LoweringTable& table);
void AddImages(LoweringTable& table);
void AddIndexing(LoweringTable& table);
void AddLinearAttention(LoweringTable& table);
void AddLinearModels(LoweringTable& table);
void AddLosses(LoweringTable& table);
void AddNormalizations(LoweringTable& table);
void AddOneToOne(LoweringTable& table);
void AddOptimizers(LoweringTable& table);
void AddPadding(LoweringTable& table);
void AddPooling(LoweringTable& table);
void AddProducts(LoweringTable& table);
void AddQuantization(LoweringTable& table);
void AddQuantizedLayers(LoweringTable& table);
void AddRecurrences(LoweringTable& table);
void AddReductions(LoweringTable& table);
void AddShapes(LoweringTable& table);
void AddSignals(LoweringTable& table);
void AddStrings(LoweringTable& table);
void AddTrees(LoweringTable& table);
void AddUnpooling(LoweringTable& table);

// Operators' names, each with the mode of the IR's operator that it becomes.
using Modes = std::initializer_list<std::pair<const char*, const char*>>;

}  // namespace quern::onnx_import
