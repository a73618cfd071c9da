// The data that a configuration gives a tensor. Strings come packed.
#pragma once

#include "graph/ir/tensor_type.h"
#include "server/models/storage/model_layout.h"

namespace quern {

std::string PackedZeros(const TensorType& type);
// Raw bytes, in a folder within the model's. Of numbers, the file may hold more than is needed.
absl::StatusOr<std::string> ReadTensorFile(const ModelSource& source, std::string_view folder,
                                           std::string_view name, const TensorType& type);

}  // namespace quern
