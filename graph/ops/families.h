// What the files of this folder share.
#pragma once

#include "graph/ir/operator.h"

namespace quern::ops {

inline constexpr int64_t kAnyNumber = 1 << 16;

void AddArithmetic(OperatorRegistry& registry);
void AddBatchConvolution(OperatorRegistry& registry);
void AddContainers(OperatorRegistry& registry);
void AddControlFlow(OperatorRegistry& registry);
void AddConversions(OperatorRegistry& registry);
void AddConvolutions(OperatorRegistry& registry);
void AddDetection(OperatorRegistry& registry);
void AddEffects(OperatorRegistry& registry);
void AddElemwise(OperatorRegistry& registry);
void AddIndexing(OperatorRegistry& registry);
// It builds on MatMul and Convolution.
void AddQuantized(OperatorRegistry& registry);
void AddKeys(OperatorRegistry& registry);
void AddLearners(OperatorRegistry& registry);
void AddMatrices(OperatorRegistry& registry);
void AddResize(OperatorRegistry& registry);
void AddSearches(OperatorRegistry& registry);
void AddSelection(OperatorRegistry& registry);
void AddSequences(OperatorRegistry& registry);
void AddSignals(OperatorRegistry& registry);
void AddText(OperatorRegistry& registry);
void AddUnpooling(OperatorRegistry& registry);
void AddViews(OperatorRegistry& registry);

// The type that all the inputs have.
absl::StatusOr<DataType> CommonDataType(const Inference& node);
absl::StatusOr<DataType> CommonFloatType(const Inference& node);

// For an input that lists an extent or the like for some axes: its length.
absl::StatusOr<int64_t> ListLength(const Value& list);
// The shape that such a list gives, with kOpen for what is not known yet.
absl::StatusOr<Dims> ListedExtents(const Value& list);

// Rewrites the attribute `axis` to count from the start of input 0, and returns it.
absl::StatusOr<int64_t> NormalizeAxis(Inference& node);

// How an operator that quantizes rounds ties.
AttributeSchema RoundingAttribute();

inline Float16Use AlwaysFloat16(const Attributes&) { return Float16Use::kAlways; }
inline Float16Use Float16IfAnInputIs(const Attributes&) { return Float16Use::kIfAnInputDoes; }

absl::StatusOr<TensorType> SameType(Inference node);
std::optional<Layout> ViewReshaped(NodeView node, const Layout& input);

}  // namespace quern::ops
