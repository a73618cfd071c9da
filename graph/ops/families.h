// What the files of this folder share.
#pragma once

#include "graph/ir/operator.h"

namespace quern::ops {

inline constexpr int64_t kAnyNumber = 1 << 16;

void AddArithmetic(OperatorRegistry& registry);
void AddConvolutions(OperatorRegistry& registry);
void AddElemwise(OperatorRegistry& registry);
void AddIndexing(OperatorRegistry& registry);
void AddViews(OperatorRegistry& registry);

// The type that all the inputs have.
absl::StatusOr<DataType> CommonDataType(const Inference& node);
absl::StatusOr<DataType> CommonFloatType(const Inference& node);

}  // namespace quern::ops
