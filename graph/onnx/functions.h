#pragma once

#include <map>

#include "graph/onnx/nodes.h"

namespace quern::onnx_import {

// The operators that a model defines from others.
class Functions {
 public:
  explicit Functions(const onnx::ModelProto& model);

  void CopyInto(onnx::ModelProto& model) const {
    for (const auto& [name, function] : functions_) *model.add_functions() = *function;
  }

  // Null if the model defines none.
  const onnx::FunctionProto* Find(const onnx::NodeProto& call) const;

  // A copy of the function with the call's attributes in their places.
  absl::StatusOr<onnx::FunctionProto> Instantiate(const onnx::FunctionProto& function,
                                                  const onnx::NodeProto& call);

 private:
  // Of all the copies together, so that a tiny file cannot take much memory.
  static constexpr int64_t kMaxExpandedBytes = 128 << 20;

  // By name and overload.
  std::map<std::pair<std::string, std::string>, const onnx::FunctionProto*> functions_;
  int64_t budget_ = kMaxExpandedBytes;
};

}  // namespace quern::onnx_import
