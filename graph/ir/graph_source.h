// What a reader of graphs needs besides the file itself.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "graph/ir/graph_limits.h"
#include "graph/ir/tensor.h"

namespace quern {

// A property of a graph whose file knows what shapes are usual, in the form of the option `shapes`.
inline constexpr char kTracedShapesProperty[] = "quern.traced_shapes";

// Part of a file that came with a model.
struct ExternalRange {
  // Relative to the model's folder, and never above it.
  std::string location;
  int64_t offset = 0;
  int64_t length = 0;
};

struct GraphSource {
  // Gives weights that are in a file of their own. Null where the model came alone.
  std::function<absl::StatusOr<Tensor::Bytes>(const ExternalRange&)> external_data;
  // Gives the weights that a field of the file stands for, in case they were taken out of it.
  std::function<Tensor::Bytes(std::string field)> inline_data = Tensor::Bytes::OnHeap;
  // The inputs that stay inputs although they have an initializer, which is then their default.
  std::set<std::string> optional_inputs;
  GraphLimits limits;
};

}  // namespace quern
